"""Decides which functions make up the reward, from the config and the launcher."""

import functools
import types
from collections.abc import Mapping
from pathlib import Path

from troupe import _answers, rewards
from troupe._config import Config
from troupe._errors import InputError, blame, shorten
from troupe._launcher import Function, Rewards, run_file
from troupe._prompts import AnswerCheck
from troupe._scorer import MAX_REWARD, Scorer

_BUILT_IN: dict[str, Function] = {name: getattr(rewards, name) for name in rewards.__all__}
# What each must find in a reference, or it can never pay.
_NEEDS: list[tuple[Function, tuple[Function, str]]] = [
    (rewards.gsm8k, (_answers.wanted_number, "a number alone, or one after `####`")),
    (rewards.last_number, (_answers.last_number, "a number")),
    (rewards.boxed_math, (_answers.wanted_math, "a result alone, or one in `\\boxed{}`")),
]


def _name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name: str = getattr(function, "__name__", type(function).__name__)
    return name.strip("<>")


def _registered(given: Rewards | None) -> dict[str, tuple[Function, float]]:
    entries: list[tuple[object, object]]
    if isinstance(given, Mapping):
        entries = list(given.items())
    elif isinstance(given, list | tuple) and not (given and isinstance(given[-1], int | float)):
        entries = [(None, entry) for entry in given]
    else:
        entries = [] if given is None else [(None, given)]
    found: dict[str, tuple[Function, float]] = {}
    for key, entry in entries:
        function, weight = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, 1)
        if not (
            callable(function) and isinstance(weight, int | float) and abs(weight) <= MAX_REWARD
        ):
            raise InputError(
                "a launcher's reward must be a function, such as troupe.rewards.gsm8k, or a pair "
                f"of one and a finite weight, and not {shorten(repr(entry))}"
            )
        name = _name_of(function) if key is None else str(key)
        if name in found:
            raise InputError(f"the launcher has two rewards named {name}; name them in a dict")
        found[name] = function, float(weight)
    return found


@functools.cache
def _module_at(path: Path) -> types.ModuleType:
    if not path.is_file():
        raise InputError(f"reward.functions: there is no file {path}")
    with blame(f"reward.functions: {path} failed"):
        return run_file(path, f"troupe_reward_{_module_at.cache_info().currsize}")


def _from_file(file: str, name: str) -> Function:
    function: Function | None = getattr(_module_at(Path(file).absolute()), name, None)
    if not callable(function):
        raise InputError(f"reward.functions: {file} has no function `{name}`")
    return function


def _named_by(config: Config, registered: Mapping[str, tuple[Function, float]]) -> list[Scorer]:
    entries, weights = config.reward.functions, config.reward.weights
    names = [entry.rpartition(":")[2] for entry in entries]
    scorers = []
    for place, entry in enumerate(entries):
        file, _, name = entry.rpartition(":")
        weight = 1.0
        if entry in registered:
            name, (function, weight) = entry, registered[entry]
        elif entry in _BUILT_IN:
            function = _BUILT_IN[entry]
        elif file.endswith(".py"):
            function = _from_file(file, name)
            if names.count(name) > 1:
                name = f"{Path(file).stem}.{name}"
        else:
            raise InputError(
                f"reward.functions: there is no reward `{shorten(entry)}`; name one of "
                f"{', '.join({**registered, **_BUILT_IN})}, or FILE.py:FUNCTION"
            )
        scorers.append(Scorer(name, function, weights[place] if weights else weight))
    return scorers


def select_scorers(config: Config, given: Rewards | None, notices: list[str]) -> list[Scorer]:
    """The config's functions, and then those of the launcher's that the config does not name."""
    registered = _registered(given)
    named = config.reward.functions
    scorers = _named_by(config, registered)
    added = [name for name in registered if name not in named]
    scorers += [Scorer(name, *registered[name]) for name in added]
    for place, scorer in enumerate(scorers):
        for other in scorers[:place]:
            if other.name == scorer.name or other.function == scorer.function:
                alias = "" if other.name == scorer.name else f", also as {other.name}"
                raise InputError(f"the reward {scorer.name} is there twice{alias}; keep one")
    if not scorers:
        raise InputError(
            f"there is no reward; set reward.functions (built in: {', '.join(_BUILT_IN)}), or "
            "register one in a launcher"
        )
    if not any(scorer.weight for scorer in scorers):
        raise InputError("every reward has weight 0, so nothing would be learned; give one weight")
    for name, (function, _) in registered.items():
        if name in named and _BUILT_IN.get(name, function) is not function:
            notices.append(f"the launcher's {name} is used in place of the built-in reward")
    if named and added:
        total = " + ".join(f"{scorer.weight:g} x {scorer.name}" for scorer in scorers)
        notices.append(
            f"the launcher adds {', '.join(added)} to reward.functions, so the reward is {total}"
        )
    return scorers


def answer_checks(scorers: list[Scorer]) -> list[AnswerCheck]:
    return [
        AnswerCheck(scorer.name, bool(scorer.weight), *need)
        for scorer in scorers
        for function, need in _NEEDS
        if scorer.function is function
    ]


def needs_answer(scorers: list[Scorer]) -> bool:
    comparing = [_BUILT_IN[name] for name in _BUILT_IN if name not in ("format", "overlong")]
    return any(scorer.function in comparing for scorer in scorers)
