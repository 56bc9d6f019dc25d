"""Where tuning results and compiled kernels are kept."""

import functools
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


def digest(*parts: bytes) -> str:
    """A file's name, from all that its content depends on."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


@functools.cache
def _own_folder() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="tegula-", ignore_cleanup_errors=True)


def writable(folder: Path) -> Path:
    """That folder of the cache, or a stand-in if the cache is read-only."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(_own_folder().name, folder.name)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_at_once(path: Path, content: bytes) -> None:
    """It appears whole or not at all, since another process may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as beside:
        staged = Path(beside, path.name)
        staged.write_bytes(content)
        staged.replace(path)


def _sealed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def is_intact(library: Path) -> bool:
    """Of one that was published. Loading a library that was cut short would kill the process."""
    content = library.read_bytes() if library.exists() else b""
    return content == _sealed(content[: -hashlib.sha256().digest_size])


def publish(library: Path, content: bytes) -> None:
    write_at_once(library, _sealed(content))
