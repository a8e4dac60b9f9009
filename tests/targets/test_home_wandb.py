"""A remote job reports to Weights & Biases from home, so no node needs a key."""

import pytest

from tests.e2e.tracking.checks import SHORT, assert_each_row_once, assert_nothing_is_left
from tests.e2e.tracking.fixtures import bench, sdk, server, variables
from tests.targets.loopback import use_loopback

__all__ = ["bench", "sdk", "server", "variables"]


@pytest.mark.slow
def test_every_row_arrives(bench, server):
    job = bench.train(SHORT, *use_loopback(bench))
    (saved,) = server.runs.values()
    assert_each_row_once(saved.history, job)
    assert_nothing_is_left(bench)
