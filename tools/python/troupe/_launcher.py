"""Runs the user's script, and keeps what it registers."""

import contextlib
import dataclasses
import io
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from troupe._errors import InputError, blame

Function = Callable[..., Any]
Weighted = Function | tuple[Function, float]
Rewards = Weighted | Sequence[Weighted] | Mapping[str, Weighted]
PromptEditor = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Registration:
    dataset: object = None
    validation_dataset: object = None
    rewards: Rewards | None = None
    edit_prompt: PromptEditor | None = None
    env: str | Function | None = None


_calls: list[Registration] | None = None  # A list while a launcher runs.


def launch(
    *,
    env: str | Function | None = None,
    dataset: object = None,
    validation_dataset: object = None,
    rewards: Rewards | None = None,
    edit_prompt: PromptEditor | None = None,
) -> None:
    """Registers a job's environment, or its data and rewards, and returns.

    What is left out comes from the config.

    Args:
        env: A Gymnasium id, a class, or a function that makes one environment from `env.kwargs`.
            If it has a parameter `num_envs`, it makes a batch of that many.
        dataset: The training rows: a `datasets.Dataset`, a list of dicts, a `Source`, a file's
            path, an object with `__len__`, `__getitem__` and `get_reference_answer`, or a function
            of the config that returns one of those or None.
        validation_dataset: The held-out rows, in the same forms.
        rewards: A function, a list of them or a dict of them by name. A `(function, weight)` pair
            may stand for a function.
        edit_prompt: Takes each row's prompt and the row, and returns the prompt to use. If it has
            a parameter `templated`, that says whether the prompt is in the chat template already.
    """
    if _calls is None:
        sys.exit(f"this is a launcher; run it as: dispatch_job --config-path CONFIG {sys.argv[0]}")
    if _calls:
        raise InputError("the launcher calls troupe.launch twice; give everything to one call")
    _calls.append(Registration(dataset, validation_dataset, rewards, edit_prompt, env))


def run_file(path: Path, module_name: str) -> types.ModuleType:
    """Runs a file as a module that lives on, unlike runpy's, and lets it import its neighbours."""
    module = types.ModuleType(module_name)
    module.__file__ = str(path)
    sys.modules[module_name] = module
    # Last but for a script, so that a file of rewards hides no library.
    sys.path.insert(0 if module_name == "__main__" else len(sys.path), str(path.resolve().parent))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def run_script(argv: Sequence[str]) -> Registration | None:
    """None if it never calls `launch`."""
    global _calls
    sys.argv = list(argv)
    calls = _calls = []
    with blame(f"the launcher {argv[0]} failed"):
        try:
            run_file(Path(argv[0]), "__main__")
        except SystemExit as stop:
            if stop.code not in (None, 0):
                how = "with status" if isinstance(stop.code, int) else "saying:"
                raise InputError(f"the launcher {argv[0]} exited {how} {stop.code}") from None
    _calls = None
    return calls[0] if calls else None


def run_launcher(argv: Sequence[str]) -> Registration:
    if registered := run_script(argv):
        return registered
    raise InputError(
        f"the launcher {argv[0]} ended without calling troupe.launch; call it, with no arguments "
        "if the config names the data and the rewards"
    )


def help_of(argv: Sequence[str]) -> str:
    """What the script prints when its arguments ask for help."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run_script(argv)
    return printed.getvalue() or f"The launcher {argv[0]} has no help of its own.\n"
