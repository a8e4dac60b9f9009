"""Runs the chosen benchmarks. The tables go to stdout, and progress to stderr."""

import argparse
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from tools.bench import harness, machine, peers, suites


def _parse(known: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench", description="Times Troupe beside its peers. Use an idle machine."
    )
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(known)} (default: all)"
    )
    parser.add_argument(
        "--seeds", type=int, default=5, metavar="N", help="run seeds 0 to N - 1 (default: 5)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement")
    parser.add_argument("--no-peers", action="store_true", help="run Troupe alone")
    parser.add_argument(
        "--no-peer-memory", action="store_true", help="skip the extra run that weighs each peer"
    )
    names = [module.__name__.rpartition(".")[2] for module in harness.modules_of(peers)]
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        choices=names,
        help="train beside only this peer (repeatable)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a config key, for the peers too (repeatable)",
    )
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(known)}")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    for override in args.set:
        key, equals, _ = override.partition("=")
        if not equals:
            parser.error(f"--set takes KEY=VALUE, not {override}")
        if key.strip() == "seed":
            parser.error("--seeds chooses the seeds")
    # Found now, rather than after minutes of measuring.
    if args.json and (args.json.is_dir() or not os.access(args.json.parent, os.W_OK)):
        parser.error(f"cannot write {args.json}")
    return args


def main() -> None:
    all_suites = harness.modules_of(suites)
    args = _parse([name for suite in all_suites for name in suite.workloads()])
    options = harness.Options(
        seeds=args.seeds,
        peers=not args.no_peers,
        overrides=args.set,
        only=tuple(args.peer),
        peer_memory=not args.no_peer_memory,
    )
    cpu, cores = machine.cpu_model(), machine.core_count()

    records: dict[str, Any] = {"cpu": cpu, "cores": cores, "overrides": args.set}
    for suite in all_suites:
        names = [name for name in suite.workloads() if name in args.workloads or not args.workloads]
        if names:
            report = suite.run(names, options)
            print(report.markdown, flush=True)
            records[suite.__name__.rpartition(".")[2]] = report.records
    overrides = "".join(f" `--set {override}`" for override in args.set)
    print(f"Measured on {cpu}, {cores} cores{overrides and ', with' + overrides}.")
    if args.json:
        args.json.write_text(json.dumps(records, indent=2) + "\n")


if __name__ == "__main__":
    # Either signal unwinds the stack, which stops the process being measured.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except harness.BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
