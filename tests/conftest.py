import os
from pathlib import Path

import pytest

# Jobs get the Python that users get.
os.environ.setdefault("TROUPE_PYTHON", str(Path(__file__).parents[1] / "tools/setup/python"))


@pytest.fixture(scope="session")
def build_dir():
    default = Path(__file__).resolve().parents[1] / "build/release"
    return Path(os.environ.get("TROUPE_BUILD_DIR", default))
