"""Has dispatch_job look at the parameters, before any trial starts."""

import itertools
import random
from collections.abc import Callable
from typing import Any

from troupe._errors import InputError
from troupe._sweep.command import assignments
from troupe._sweep.programs import BadCommandError
from troupe._sweep.search import draw, values_at
from troupe._sweep.space import Range
from troupe._sweep.spec import Spec

Values = dict[str, Any]

_MAX_PROBES = 32  # Of one parameter.
_OTHER_COMPANIES = 8


def _probes(spec: Spec, key: str) -> list[Any]:
    parameter = spec.space[key]
    values = list(parameter.grid()) if spec.method == "grid" else parameter.probes()
    return values[: _MAX_PROBES - 1] + values[_MAX_PROBES - 1 :][-1:]


def _locate(spec: Spec, values: Values, refusal: str) -> InputError:
    """Puts the sweep file's line in place of each --set that it led to."""
    lines = refusal.splitlines()
    for index, line in enumerate(lines):
        for key, value in values.items():
            for assignment in assignments({key: value}):
                if not line.startswith(f"--set {assignment[:90]}"):
                    continue
                parameter = spec.space[key]
                cause = line.removeprefix(f"--set {assignment}: ")
                if isinstance(parameter, Range) and "expected an integer" in cause:
                    cause += ", as from int_uniform or a q_ distribution"
                lines[index] = f"{parameter.entry.place}: {cause}"
    return InputError("\n".join(lines))


def check_parameters(spec: Spec, dry_run: Callable[[Values], object]) -> tuple[Values, list[str]]:
    """Returns values that a job takes, and warnings.

    Every choice and both ends of every range are tried. One that is refused may only be at odds
    with another parameter's value, so it is an error only if no company suits it.
    """
    probes = {key: _probes(spec, key) for key in spec.space}
    generator = random.Random(0)
    others = [values_at(spec, draw(spec, generator)) for _ in range(_OTHER_COMPANIES)]
    rows = [
        {key: values[index % len(values)] for key, values in probes.items()}
        for index in range(max(map(len, probes.values())))
    ]
    accepted: list[Values] = []
    verdicts: dict[str, InputError | None] = {}

    def refusal(values: Values) -> InputError | None:
        if repr(values) not in verdicts:
            try:
                dry_run(values)
                accepted.append(values)
                verdicts[repr(values)] = None
            except BadCommandError as error:
                verdicts[repr(values)] = _locate(spec, values, str(error))
        return verdicts[repr(values)]

    def require_one(candidates: list[Values]) -> None:
        if all(map(refusal, candidates)):
            raise InputError(str(refusal(candidates[0])))

    for row in rows:
        refusal(row)
    if not accepted:
        # Each parameter alone, too, since a bad value may be in every row.
        changed = [rows[0] | {key: value} for key in probes for value in probes[key][1:]]
        require_one([*rows, *others, *changed[:_MAX_PROBES]])
    for key, values in probes.items():
        for value in values:
            if not any(repr(good[key]) == repr(value) for good in accepted):
                company = itertools.chain(accepted[:1], rows, others)
                require_one([row | {key: value} for row in company])
    conflict = next(filter(None, verdicts.values()), None)
    warnings = [f"some trials may fail, as dispatch_job refuses some combinations: {conflict}"]
    return accepted[0], warnings if conflict else []
