"""Short-answer arithmetic, made up on the spot: sums, differences and the times table.

No held-out problem is trained on, not even with its operands swapped.
"""

import argparse
import itertools
import operator
import random

import troupe

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
MAX_OPERAND = 999

Problem = tuple[int, str, int]


def families(args: argparse.Namespace) -> list[list[Problem]]:
    """The problems, with those that differ only in the order of their operands together."""
    found = []
    for sign in dict.fromkeys(args.operations):
        top = args.max_factor if sign == "*" else args.max_operand
        for low, high in itertools.combinations_with_replacement(
            range(args.min_operand, top + 1), 2
        ):
            swaps = low != high and (sign != "-" or args.negative)
            found.append([(high, sign, low), *([(low, sign, high)] if swaps else [])])
    draw = random.Random(args.seed).random  # Unlike shuffle, it is the same in every Python.
    return sorted(found, key=lambda _: draw())


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--operations", default="+-*", help="any of +, - and *")
    parser.add_argument("--min-operand", type=int, default=0, help="of every operation")
    parser.add_argument("--max-operand", type=int, default=49, help="of + and -")
    parser.add_argument("--max-factor", type=int, default=10, help="of *")
    parser.add_argument("--negative", action="store_true", help="allow differences below 0")
    parser.add_argument(
        "--wording",
        default="{a} {op} {b}",
        help="the question, with {a}, {op} and {b}",
    )
    parser.add_argument("--held-out", type=int, default=500, help="problems to validate on")
    parser.add_argument("--seed", type=int, default=0, help="chooses the held-out problems")
    args = parser.parse_args()
    if not args.operations or not set(args.operations) <= OPERATIONS.keys():
        raise SystemExit("--operations takes any of +, - and *, as in --operations=+-")
    if args.min_operand < 0 or max(args.max_operand, args.max_factor) > MAX_OPERAND:
        raise SystemExit(f"operands must be from 0 to {MAX_OPERAND}")
    if "{a}" not in args.wording or "{b}" not in args.wording:
        raise SystemExit("--wording must hold {a} and {b}")
    if "{op}" not in args.wording and len(set(args.operations)) > 1:
        raise SystemExit("--wording must hold {op}, unless there is only one operation")
    return args


def main() -> None:
    args = parse_flags()

    def question(a: int, sign: str, b: int) -> dict[str, str]:
        text = args.wording.replace("{a}", str(a)).replace("{b}", str(b)).replace("{op}", sign)
        return {"role": "user", "content": text}

    # With no example, a small model never tries a bare number, and so is never rewarded for one.
    # Its first operand is beyond those of the problems.
    large, sign, small = max(args.max_operand, args.max_factor) + 11, args.operations[0], 7
    opening = [
        {"role": "system", "content": "Answer with just the number."},
        question(large, sign, small),
        {"role": "assistant", "content": str(OPERATIONS[sign](large, small))},
    ]

    def row(a: int, sign: str, b: int) -> dict[str, object]:
        return {"prompt": [*opening, question(a, sign, b)], "answer": str(OPERATIONS[sign](a, b))}

    groups = families(args)
    if not 0 <= args.held_out < len(groups):
        raise SystemExit(
            f"--held-out must be below {len(groups)}, the number of distinct problems; lower it, "
            "or widen the ranges"
        )
    # One of each held-out family, in either order by turns; its twin is used nowhere.
    held = [group[place % len(group)] for place, group in enumerate(groups[: args.held_out])]
    troupe.launch(
        dataset=[row(*problem) for group in groups[args.held_out :] for problem in group],
        validation_dataset=[row(*problem) for problem in held] or None,
    )


if __name__ == "__main__":
    main()
