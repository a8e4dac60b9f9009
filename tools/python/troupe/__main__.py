"""The guest process, which Troupe's programs start as `python -m troupe SERVICE FD FD`."""

import sys

from troupe._channel import Channel
from troupe._text import TextService


def main() -> None:
    match sys.argv[1:]:
        case ["text", connection, lifeline]:
            channel = Channel(int(connection), int(lifeline))
            channel.serve(TextService(channel.beat))
        case _:
            sys.exit("dispatch_job starts this module by itself; see docs/launchers.md")


if __name__ == "__main__":
    main()
