import os
from pathlib import Path

from tests.e2e.conftest import bench

__all__ = ["bench"]

# Jobs get the Python that users get, which has no torch.
os.environ.setdefault("TROUPE_PYTHON", str(Path(__file__).parents[2] / "tools/setup/python"))
