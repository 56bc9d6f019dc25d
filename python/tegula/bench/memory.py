"""This process's memory, as Linux counts it."""

import re
from pathlib import Path


def resident_mib(field: str = "VmRSS") -> float:
    """A field of /proc/self/status. VmHWM is the peak."""
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
