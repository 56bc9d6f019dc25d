"""Where tuning results and compiled kernels are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    folder = os.environ.get("TEGULA_CACHE_DIR")
    if not folder:
        cache = os.environ.get("XDG_CACHE_HOME", "")
        folder = f"{cache if cache.startswith('/') else '~/.cache'}/tegula"
    # Unlike Path's, this does not raise for a user with no home.
    return Path(os.path.expanduser(folder))  # noqa: PTH111
