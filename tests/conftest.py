import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build_dir():
    default = Path(__file__).resolve().parents[1] / "build/release"
    return Path(os.environ.get("TROUPE_BUILD_DIR", default))
