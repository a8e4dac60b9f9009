"""Calls dispatch_job for the tiny transformer, with stand-ins for other programs."""

import os

from tests.e2e.jobs import CONFIGS, set_flags

TINY = CONFIGS / "grpo/tiny.toml"
NO_PYTHON = {"TROUPE_PYTHON": "/nowhere/python"}


def dispatch(bench, settings, *flags, variables=None):
    flags = ["--config-path", TINY, *set_flags(settings), *flags]
    return bench.call("dispatch_job", *flags, variables=variables)


def program(folder, name, script):
    """Variables under which `name` is this shell script."""
    path = folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}
