"""Two processes on loopback: the ring beside Gloo, and trajectories beside a bare gRPC stream."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from tools.bench import harness, process, table
from tools.bench.harness import Options, Report

_PROGRAM = harness.PROGRAMS / "wire_bench"
_FLOATS = (9_000, 10_000_000)
# Environments, steps and the numbers in an observation.
_FRAGMENTS = {"CartPole, 2,048 x 16": (2048, 16, 4), "A robot, 2,048 x 24": (2048, 24, 48)}
_BARE = "A bare stream of protobuf messages, with Troupe's malloc settings"

_GLOO = """
import os, sys, tempfile, time
os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
import torch, torch.distributed as group
meeting = tempfile.TemporaryDirectory()
rank = int(os.fork() == 0)
group.init_process_group("gloo", f"file://{meeting.name}/file", rank=rank, world_size=2)
values = torch.zeros(int(sys.argv[1]))
for rounds in (3, 20 if len(values) > 1e6 else 1000):
    start = time.perf_counter()
    for _ in range(rounds):
        group.all_reduce(values)
seconds = (time.perf_counter() - start) / rounds
group.destroy_process_group()
if rank:
    os._exit(0)
os.wait()
print(seconds)
"""


def _in_turn(commands: Mapping[str, process.Command], rounds: int) -> dict[str, list[float]]:
    figures: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(rounds):
        harness.progress(f"{', '.join(commands)}: round {number + 1}")
        for name, command in commands.items():
            figures[name].append(harness.figure_from(command))
    return figures


def _all_reduce(options: Options) -> Report:
    rows, records = [], []
    for floats in _FLOATS:
        commands: dict[str, process.Command] = {"ring": [_PROGRAM, "ring", str(floats)]}
        if options.peers:
            python = harness.python_of(Path(__file__).parents[1] / "environment.yml")
            commands["gloo"] = [python, "-c", _GLOO, str(floats)]
        seconds = _in_turn(commands, options.seeds)
        ring, gloo = ([1e3 * each for each in seconds.get(name, [])] for name in ("ring", "gloo"))
        lead = table.ratio(gloo, ring)
        rows.append([f"{floats:,}", table.spread(ring), table.spread(gloo), lead])
        records.append({"floats": floats, "seconds": seconds})
    header = ["Floats", "Troupe's ring, ms", "Gloo, ms", "Troupe's lead"]
    return Report(table.markdown(header, rows), records)


def _trajectories(options: Options) -> Report:
    commands: dict[str, process.Command] = {
        name: [_PROGRAM, "fragments", *map(str, sizes)] for name, sizes in _FRAGMENTS.items()
    }
    commands |= {
        _BARE: [_PROGRAM, "protobuf"],
        "With malloc's defaults": [_PROGRAM, "untuned"],
        "Of raw buffers, unread": [_PROGRAM, "raw"],
    }
    rates = _in_turn(commands, options.seeds)
    bare = statistics.median(rates[_BARE])
    rows = [
        [name, table.spread([rate / 1e9 for rate in own]), f"{statistics.median(own) / bare:.0%}"]
        for name, own in rates.items()
    ]
    header = ["What is sent", "GB a second", "Of the bare stream"]
    return Report(table.markdown(header, rows), [{"bytes_per_second": rates}])


_WORKLOADS = {"all-reduce": _all_reduce, "trajectories": _trajectories}


def workloads() -> list[str]:
    return list(_WORKLOADS)


def run(names: list[str], options: Options) -> Report:
    harness.build("wire_bench")
    return Report.of([_WORKLOADS[name](options) for name in names])
