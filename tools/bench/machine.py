"""Describes the hardware that figures were measured on."""

import os
import platform
import re
from pathlib import Path


def cpu_model() -> str:
    match = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0))
