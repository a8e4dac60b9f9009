"""Fixtures of the end-to-end tests."""

import contextlib

import pytest

from tests.e2e.jobs import Bench


@pytest.fixture
def troubled(bench, build_dir):
    """A bench whose programs also have the environments of troubled_envs.cc."""
    bench.programs = build_dir / "troubled"
    return bench


@pytest.fixture(scope="session")
def default_run(build_dir, tmp_path_factory):
    """The main job, unbroken. Do not change its folder."""
    with contextlib.closing(Bench(build_dir / "bin", tmp_path_factory.mktemp("default"))) as bench:
        yield bench.train()
