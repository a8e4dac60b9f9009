"""What tests of every folder share."""

import contextlib
import os
from pathlib import Path

import pytest

# So that an assertion in a helper shows its values too. It must precede their import.
pytest.register_assert_rewrite("tests")
# ruff: noqa: E402

from tests.e2e.jobs import PATIENCE_SECONDS, Bench
from tests.e2e.slurm import Slurm
from tests.rollout.bridge import Bridge

# Jobs get the Python that users get.
os.environ.setdefault("TROUPE_PYTHON", str(Path(__file__).parents[1] / "tools/setup/python"))
# No test may reach W&B, whoever runs it.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
# Nor their own clusters and storage.
for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_", "KT_", "CLORE_"))]:
    del os.environ[name]
os.environ["TROUPE_SITE"] = os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")


@pytest.fixture(scope="session")
def build_dir():
    default = Path(__file__).resolve().parents[1] / "build/release"
    return Path(os.environ.get("TROUPE_BUILD_DIR", default))


@pytest.fixture
def bench(build_dir, tmp_path):
    bench = Bench(build_dir / "bin", tmp_path)
    yield bench
    bench.close()


@pytest.fixture
def slurm_bench(bench):
    """The bench, with a Slurm of its own as `bench.slurm`. Mark the test with needs_slurm."""
    with contextlib.closing(Slurm()) as slurm:
        slurm.start()
        bench.slurm = slurm
        bench.set_variables(**slurm.variables)
        yield bench


@pytest.fixture
def bridge(build_dir):
    """Opens a Bridge to an env.id, with other keys as keyword arguments, `__` for the dots."""
    opened = []

    def open_bridge(env_id, **keys):
        settings = {key.replace("__", "."): value for key, value in keys.items()}
        opened.append(Bridge(build_dir / "testbin/bridge_driver", {"env.id": env_id} | settings))
        return opened[-1]

    yield open_bridge
    for each in opened:
        each.process.communicate(timeout=PATIENCE_SECONDS)
        assert each.process.returncode == 0
