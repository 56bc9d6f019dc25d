"""Runs the manual's Python blocks as they are written, in an empty folder.

A page's blocks run in order and share their names. A block in another language whose first line is `// FILE` is saved
as that file first. A comment on the line above a fence changes how it runs:

    <!-- raises: TYPE -->    in its turn, and must raise that
    <!-- slow: REASON -->    alone, with the slow tests
    <!-- ranks: REASON -->   alone under torchrun, with the slow tests
    <!-- gpu: REASON -->     alone, where there is a GPU
"""

import os
import re
import socket
import subprocess
import sys
import warnings

import pytest
import torch
from manual import PAGES, TUTORIALS, Page

import tegula
from tegula.cli._devices import driven_gpus

IN_TURN = ("", "raises")
ALONE = {
    "slow": pytest.mark.slow,
    "gpu": pytest.mark.skipif(not driven_gpus(), reason="needs a build for cuda, and a GPU that it drives"),
}


def python_blocks(page, marks):
    if page.name in TUTORIALS:
        return []
    return [block for block in page.blocks if block.language == "python" and block.mark in marks]


def examples():
    for page in PAGES.values():
        if blocks := python_blocks(page, IN_TURN):
            yield pytest.param(page, blocks, id=page.name)
        for block in python_blocks(page, ALONE):
            yield pytest.param(page, [block], id=f"{page.name}:{block.line}", marks=ALONE[block.mark])


def run_block(page, block, names):
    # With the page's own name and lines, a traceback leads to the example, and Triton finds a kernel's source.
    code = compile("\n" * (block.line - 1) + block.code, page.path, "exec")
    if block.mark != "raises":
        exec(code, names)
        return
    with pytest.raises(Exception) as caught:  # noqa: PT011
        exec(code, names)
    assert caught.typename == block.reason


@pytest.fixture
def run_blocks(tmp_path, monkeypatch, not_yet_warned):
    """An example must run on the kernels that it shows, so a fallback is an error."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(page, blocks):
        for block in page.blocks:
            if file := re.match(r"// ([\w-]+\.\w+)\n", block.code):
                (tmp_path / file[1]).write_text(block.code)
        names = {"__name__": "example"}
        with torch.random.fork_rng([]), tegula.triton.use_cpu(), warnings.catch_warnings():
            torch.manual_seed(0)
            warnings.simplefilter("error", tegula.FallbackWarning)
            for block in blocks:
                run_block(page, block, names)

    return run_blocks


@pytest.mark.parametrize(("page", "blocks"), list(examples()))
def test_an_example_runs(page, blocks, run_blocks, capsys):
    run_blocks(page, blocks)
    assert any("assert" in block.code for block in blocks) or capsys.readouterr().out, "check or print its result"


@pytest.mark.slow
@pytest.mark.parametrize(
    "block", [pytest.param(block, id=name) for name, page in PAGES.items() for block in python_blocks(page, ["ranks"])]
)
def test_an_example_runs_on_two_ranks(block, tmp_path):
    (tmp_path / "example.py").write_text(block.code)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    result = subprocess.run(
        [*torchrun, "--nproc-per-node=2", "example.py"],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", PAGES)
def test_no_example_escapes_by_a_misspelling(name):
    for block in PAGES[name].blocks:
        assert block.language not in ("py", "python3", "pycon", "Python"), f"line {block.line}"
        assert block.mark in (*IN_TURN, *ALONE, "ranks"), f"line {block.line}"
        assert bool(block.reason) == bool(block.mark), f"line {block.line}"


def test_a_broken_example_fails_at_its_own_line(tmp_path, run_blocks):
    (tmp_path / "page.md").write_text("# Title\n\n```python\nx = 1\n```\n\nThen:\n\n```python\nx / 0\n```\n")
    page = Page(tmp_path / "page.md")
    with pytest.raises(ZeroDivisionError) as caught:
        run_blocks(page, python_blocks(page, IN_TURN))
    assert (caught.traceback[-1].path, caught.traceback[-1].lineno + 1) == (page.path, 10)
