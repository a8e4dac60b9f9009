"""What goes wrong in an environment, as its author needs to read it."""

import sys
import traceback
from pathlib import Path

from troupe._errors import InputError

_PACKAGE = str(Path(__file__).parents[1])
_MAX_CHARACTERS = 8000


def raised(doing: str, error: BaseException) -> InputError:
    """`doing` is such as "environment 3, in step". The traceback leaves out this package."""
    if isinstance(error, InputError):
        return InputError(f"{doing}: {error}")
    report = traceback.TracebackException.from_exception(error)
    ours = (_PACKAGE, "<frozen")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    text = "".join(report.format()).rstrip()
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}\n...\n{text[-_MAX_CHARACTERS // 2 :]}"
    if isinstance(error, ImportError) or type(error).__name__ == "DependencyNotInstalled":
        text += f"\nThis Python is {sys.executable}; python.executable picks another."
    return InputError(f"{doing}:\n{text}")


def expect(result: object, method: str, *names: str) -> None:
    """Refuses a result of another shape, which usually comes from Gym's interface of old."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        raise InputError(f"it returned {got}; {method} must return ({', '.join(names)})")


STEP_RESULT = ("step", "observation", "reward", "terminated", "truncated", "info")
RESET_RESULT = ("reset", "observation", "info")
