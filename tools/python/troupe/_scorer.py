"""Calls one reward function in the way that its signature asks for, and checks its result."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from troupe._config import Config
from troupe._errors import InputError, describe, shorten
from troupe._examples import Example
from troupe._launcher import Function
from troupe._prompts import Prompts
from troupe._tokenizer import Tokenizer

MAX_METRICS = 64
MAX_REWARD = 1e30  # Learners hold rewards in float32.
_TRL = ". A function for TRL, which scores a list, needs the wrapper in docs/moving.md"

# The score and the metrics, or why there are none.
Outcome = tuple[float, dict[str, float]] | str


class Case(NamedTuple):
    """One completion, and all that a function may ask to know of it."""

    config: Config
    tokenizer: Tokenizer
    prompts: Prompts
    prompt: int
    example: Example
    completion: str
    tokens: list[int]  # Without the stop token.
    stopped: bool


_Getter = Callable[[Case], Any]
_EXTRAS: dict[str, _Getter] = {
    "prompt": lambda case: case.example.prompt,
    "row": lambda case: case.example.row,
    "config": lambda case: case.config,
    "tokenizer": lambda case: case.tokenizer.full,
    "prompt_ids": lambda case: case.prompts.tokens(case.prompt),
    "completion_ids": lambda case: list(case.tokens),
    "stopped": lambda case: case.stopped,
}
_VERL: dict[str, _Getter] = {
    "data_source": lambda case: case.example.row.get("data_source"),
    "solution_str": lambda case: case.completion,
    "ground_truth": lambda case: case.example.answer,
    "extra_info": lambda case: case.example.row.get("extra_info") or {},
}


def _as_float(value: object) -> float | None:
    """Takes NumPy's and PyTorch's scalars too, and no text."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def _outcome(result: Any) -> Outcome:
    score, reported = result, {}
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        score, reported = result[0], dict(result[1])
    elif isinstance(result, Mapping) and "score" in result:
        reported = dict(result)
        score = reported.pop("score")
    value = _as_float(score)
    if value is None:
        return (
            f"returned {shorten(repr(result))}; it must return a number, (number, metrics) or a "
            f"dict with a number as `score`{_TRL if isinstance(result, list) else ''}"
        )
    if not abs(value) <= MAX_REWARD:
        return f"returned {value}; a reward must be finite, and within {MAX_REWARD} of 0"
    # verl's functions report text too, such as the answer that they found.
    metrics = {
        shorten(str(key)): number
        for key, item in reported.items()
        if (number := _as_float(item)) is not None and math.isfinite(number)
    }
    if len(metrics) > MAX_METRICS:
        return f"reported {len(metrics)} metrics, and the limit is {MAX_METRICS}"
    return value, metrics


class Scorer:
    def __init__(self, name: str, function: Function, weight: float) -> None:
        self.name = name
        self.function = function
        self.weight = weight
        try:
            signature = inspect.signature(function)
        except ValueError:  # A compiled function may have none.
            signature = inspect.signature(lambda completion, reference: 0)
        parameters = signature.parameters
        self._is_verl = "solution_str" in parameters and (
            "data_source" in parameters or "extra_info" in parameters
        )
        placed = [
            each.name
            for each in parameters.values()
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ][:2]
        if self._is_verl:
            placed = []
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        self._extras = {
            key: getter
            for key, getter in (_VERL if self._is_verl else _EXTRAS).items()
            if key not in placed and (takes_any or key in parameters)
        }
        try:
            if misplaced := [key for key in placed if key in _EXTRAS]:
                raise TypeError(f"`{misplaced[0]}` must come after the first two arguments")
            signature.bind(*([] if self._is_verl else ["", ""]), **self._extras)
        except TypeError as error:
            raise InputError(
                f"the reward {name} cannot be called: {error}. It must take (completion, "
                f"reference) and any of {', '.join(_EXTRAS)}; or verl's ({', '.join(_VERL)})"
                + (_TRL if "completions" in parameters else "")
            ) from None

    @property
    def needs_tokenizer(self) -> bool:
        return "tokenizer" in self._extras

    def __call__(self, case: Case) -> Outcome:
        try:
            placed = () if self._is_verl else (case.completion, case.example.answer)
            result = self.function(*placed, **{key: get(case) for key, get in self._extras.items()})
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
            return _outcome(result)
        except BaseException as error:
            return f"raised {describe(error)}"
