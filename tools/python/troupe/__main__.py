"""What Troupe's programs start as `python -m troupe`.

`text`, `env` and `wandb` are guests, which answer over a Channel. `sweep` and `target` run once.
"""

import faulthandler
import signal
import sys

from troupe._channel import Channel
from troupe._errors import InputError, describe


class _Unusable:
    """Answers every request with why the real service cannot be loaded."""

    def __init__(self, error: ImportError) -> None:
        self._why = describe(error)

    def __getattr__(self, method: str) -> None:
        raise InputError(self._why)


def _service(name: str, channel: Channel) -> object:
    if name == "text":
        from troupe._text import TextService

        return TextService(channel.beat)
    if name == "wandb":
        from troupe._wandb.service import WandbService

        return WandbService(channel.beat)
    faulthandler.enable()
    try:
        from troupe._envs.service import EnvService
    except ImportError as error:
        return _Unusable(error)
    return EnvService()


def main() -> None:
    match sys.argv[1:]:
        case ["text" | "env" | "wandb" as name, connection, lifeline]:
            # It comes when a call has missed its deadline.
            faulthandler.register(signal.SIGUSR2)
            channel = Channel(int(connection), int(lifeline))
            channel.serve(_service(name, channel))
        case ["sweep", request]:
            from troupe._sweep.main import main as sweep

            sys.exit(sweep(request))
        case ["target", *words]:
            from troupe._targets.main import main as target

            sys.exit(target(words))
        case _:
            sys.exit("dispatch_job starts this module by itself; see docs/launchers.md")


if __name__ == "__main__":
    main()
