"""Which instances a filter keeps. The build's generator loads this file too, so it imports nothing of Tegula's."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(patterns: Iterable[str], name: str, family: str, numbered_name: str | None) -> bool:
    """Whether a pattern is part of the name, or a glob for part of it, with the family spelled in either way."""
    spellings = [name, *([numbered_name + name.removeprefix(family)] if numbered_name else [])]
    # Each of CATLASS's names starts so, and a user of its tools may paste one whole.
    parts = [re.sub("^catlass_gemm_?", "", pattern) for pattern in patterns]
    return any(fnmatchcase(spelling, f"*{part}*") for part in parts for spelling in spellings)
