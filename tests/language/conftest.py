"""Fixtures of the tests that need PyTorch or a tokeniser."""

import subprocess

import pytest

from tests.language.guests import Guests


@pytest.fixture(scope="session")
def model_process(build_dir):
    """One for all the tests, since loading LibTorch takes longer than most of them."""
    program = build_dir / "testbin/model_driver"
    with subprocess.Popen(
        [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process
    assert process.returncode == 0


@pytest.fixture
def driver(model_process, tmp_path_factory):
    # Here, since they take seconds to import and most tests need neither.
    import torch

    from tests.language.model_driver import Driver

    torch.set_num_threads(1)
    return Driver(model_process, tmp_path_factory.mktemp("driver") / "arrays")


@pytest.fixture
def guests(build_dir, tmp_path):
    guests = Guests(build_dir / "testbin/guest_driver", tmp_path)
    yield guests
    for guest in guests.started:
        guest.close()
