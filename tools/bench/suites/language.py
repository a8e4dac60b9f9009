"""Generation beside transformers.generate, and a whole GRPO step beside TRL's GRPOTrainer."""

import statistics
import tempfile
import tomllib
from pathlib import Path

from tools.bench import flops, harness, table
from tools.bench.harness import Options, Report
from tools.bench.language.jobs import CONFIG, Figures, peer, train

_NAME = "grpo-135m"


def _troupe(folder: Path, overrides: list[str]) -> Figures:
    (_, *steps), peak = train(folder, overrides)
    return {
        "tokens_per_second": [
            step["episode/count"] * step["episode/length"] / step["time/generate_seconds"]
            for step in steps
        ],
        "step_seconds": [step["time/iteration_seconds"] for step in steps],
        "peak_bytes": peak,
    }


def _row(name: str, figures: Figures, ours: Figures, work: int, sgemm: float) -> list[str]:
    def lead(key: str, power: int) -> str:
        if key not in figures or figures is ours:
            return "-"
        return f"{(statistics.median(ours[key]) / statistics.median(figures[key])) ** power:.2f}x"

    steps = figures.get("step_seconds")
    return [
        name,
        table.spread(figures.get("tokens_per_second", [])),
        lead("tokens_per_second", 1),
        table.spread(figures.get("step_seconds", [])),
        lead("step_seconds", -1),
        table.figure(figures["peak_bytes"] / 1e9) if "peak_bytes" in figures else "-",
        flops.rate_and_share(work / statistics.median(steps), sgemm) if steps else "-",
    ]


def workloads() -> list[str]:
    return [_NAME]


def run(names: list[str], options: Options) -> Report:
    config = tomllib.loads(CONFIG.read_text())
    algorithm = config["algorithm"]
    sgemm, library = flops.sgemm_rate()
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as name:
        folder = Path(name)
        work = flops.grpo_step_flops(config, peer("prepare", CONFIG, folder)["parameters"])
        harness.progress(f"{_NAME}: Troupe")
        results = {"Troupe": _troupe(folder, options.overrides)}
        if options.peers:
            resolved = folder / "outputs/latest/config.toml"
            harness.progress(f"{_NAME}: transformers")
            results["transformers.generate"] = peer("generate", resolved, folder)
            # TRL's memory depends on how it is asked to split the batch, so it runs both ways.
            group = algorithm["group_size"]
            for size in (group * algorithm["prompts_per_batch"], group):
                harness.progress(f"{_NAME}: TRL, {size} completions a pass")
                results[f"TRL, {size} a pass"] = peer("train", resolved, folder, str(size))
    header = ["System", "Tokens a second", "Troupe's lead", "Step, s", "Troupe's lead"]
    header += ["Peak RSS of the learner, GB", "GFLOP/s (of sgemm)"]
    rows = [
        _row(system, figures, results["Troupe"], work, sgemm) for system, figures in results.items()
    ]
    note = f"`{_NAME}`: the median over one run's steps after the first, whatever --seeds says. "
    note += f"sgemm on all cores: {table.figure(sgemm / 1e9)} GFLOP/s, by {library}."
    return Report(
        f"{table.markdown(header, rows)}\n\n{note}",
        [{"system": system, **figures} for system, figures in results.items()],
    )
