"""Where tuning results and compiled kernels are kept."""

import hashlib
import os
import tempfile
from pathlib import Path


def cache_folder() -> Path:
    folder = os.environ.get("TEGULA_CACHE_DIR")
    if not folder:
        cache = os.environ.get("XDG_CACHE_HOME", "")
        folder = f"{cache if cache.startswith('/') else '~/.cache'}/tegula"
    # Unlike Path's, this does not raise for a user with no home.
    return Path(os.path.expanduser(folder))  # noqa: PTH111


def _sealed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def is_intact(library: Path) -> bool:
    """Of one that was published. Loading a library that was cut short would kill the process."""
    content = library.read_bytes() if library.exists() else b""
    return content == _sealed(content[: -hashlib.sha256().digest_size])


def publish(library: Path, content: bytes) -> None:
    """It appears whole or not at all."""
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as beside:
        staged = Path(beside, library.name)
        staged.write_bytes(_sealed(content))
        staged.replace(library)
