"""The facts about this machine that decide how a product is tuned, and where the result applies."""

import contextlib
import functools
import itertools
import os
import re
from pathlib import Path

# Virtual machines give many CPUs one model name, and ARM's have none.
_CPU_FIELDS = ("cpu family", "model", "CPU implementer", "CPU part")
_TYPICAL_CACHE_BYTES = 32 << 20


@functools.cache
def cpu_identity() -> str:
    facts = {}
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as file:
        for line in itertools.takewhile(str.strip, file):  # The first core's are enough.
            name, _, value = line.partition(":")
            facts[name.strip()] = value.strip()
    numbers = (f"{name.lower().removeprefix('cpu ')} {facts[name]}" for name in _CPU_FIELDS if name in facts)
    return ", ".join([facts.get("model name") or os.uname().machine, *numbers])


@functools.cache
def cache_bytes() -> int:
    """All the caches together of the cores that this process may use."""
    sizes = {}
    for core in os.sched_getaffinity(0):
        for cache in Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*"):
            with contextlib.suppress(OSError, ValueError):
                sharers, size = (cache / "shared_cpu_list").read_text(), (cache / "size").read_text()
                sizes[cache.name, sharers] = int(size.strip().removesuffix("K")) << 10
    # Some systems hide the last level.
    return max(sum(sizes.values()), _TYPICAL_CACHE_BYTES)


def seconds_kept_waiting() -> float:
    """For how long so far this process's threads were ready to run but had no core. 0 if the system does not say."""
    nanoseconds = 0
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            nanoseconds += int((thread / "schedstat").read_text().split()[1])
    return nanoseconds / 1e9


def available_bytes() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            return int(found[1]) << 10
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
