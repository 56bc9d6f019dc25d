"""A vector, a cube and a mixed kernel: each is right and clean when sound, and each mistake is found at its line."""

import functools
import re

import pytest
import torch
from simulator_helpers import KERNELS, each_soc, outcome

from tegula import ascend

pytestmark = pytest.mark.filterwarnings("error::tegula.ascend.KernelWarning")

MISTAKES = re.findall(r"(?m)^  (\w+),$", (KERNELS / "mistakes.h").read_text())
KIND_OF_FILE = {"softmax": "vector", "matmul": "cube", "squares": "mixed"}
KIND_OF_MISTAKE = {
    "uses_before_load": "race",
    "overwrites_before_use": "race",
    "blocks_overlap": "race",
    "signals_early": "race",
    "never_waits_back": "race",
    "waits_unraised": "deadlock",
    "never_signals": "deadlock",
    "raises_twice": "flag",
    "leaves_raised": "flag",
    "foreign_pipe": "flag",
    "past_buffer": "overflow",
    "misaligned": "alignment",
    "never_loads": "uninitialized",
    "past_tensor": "out_of_bounds",
    "no_barrier": "barrier",
}


@functools.cache
def library(name, **options):
    return ascend.load(KERNELS / f"{name}.cpp", kind=KIND_OF_FILE[name], **options)


def softmax(blocks=3, rows=101, cols=77):
    x, out = torch.randn(rows, cols), torch.zeros(rows, cols)
    return (blocks, out, x, rows, cols), out, x.double().softmax(-1)


def matmul(m=100, n=130, k=150):
    a, b, c = torch.randn(m, k).half(), torch.randn(k, n).half(), torch.zeros(m, n)
    return (c, a, b, m, n, k), c, a.double() @ b.double()


def squares(blocks=3, count=10):
    x, out = torch.randn(count, 32, 32).half(), torch.zeros(count, 32, 32)
    return (blocks, out, x, torch.zeros(blocks, 32, 32), count), out, (x.double() @ x.double()).relu()


def assert_right(case, sizes=(), **options):
    arguments, out, expected = case(*sizes)
    [report] = library(case.__name__, **options).launch(*arguments, 0)
    torch.testing.assert_close(out.double(), expected, rtol=1e-5, atol=2e-6 * expected.abs().max())
    return report


def marked_lines(name, word):
    """For each mistake, the line that carries its name after this word."""
    lines = enumerate((KERNELS / f"{name}.cpp").read_text().splitlines(), 1)
    return {
        each: n for n, line in lines for names in re.findall(rf"//.*{word} ([\w ]+)", line) for each in names.split()
    }


def lines_of(finding):
    """Either access of a race may come first, and a helper's line stands for its caller's."""
    return {finding.line, finding.other_line, *map(int, re.findall(r"Called from \S+:(\d+)", finding.message))}


CASES = [softmax, matmul, squares]
PLANTED = [(case, mistake) for case in CASES for mistake in marked_lines(case.__name__, "finds")]


@each_soc
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("check", [True, False])
def test_a_sound_kernel_is_right(case, soc, check):
    assert_right(case, soc=soc, check=check)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("instruction_set")
def test_every_instruction_set_runs_it(case):
    assert_right(case)


@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        (softmax, (1, 1, 1)),
        (softmax, (200, 1700, 128)),
        (matmul, (1, 1, 1)),
        (matmul, (400, 321, 17)),
        (squares, (60, 130)),
    ],
)
@pytest.mark.parametrize("cores", [None, 1])
def test_blocks_may_outnumber_the_cores(case, sizes, cores):
    assert_right(case, sizes, cores=cores)


@pytest.mark.parametrize("case", CASES)
def test_each_kernel_has_every_kind_of_mistake(case):
    kinds = {KIND_OF_MISTAKE[mistake] for mistake in marked_lines(case.__name__, "finds")}
    assert kinds >= set(KIND_OF_MISTAKE.values()) - {"barrier"}


@each_soc
@pytest.mark.parametrize(("case", "mistake"), PLANTED)
def test_a_mistake_is_found_at_its_lines(case, mistake, soc):
    name = case.__name__
    [report] = outcome(library(name, soc=soc).launch, *case()[0], MISTAKES.index(mistake))
    if mistake == "no_barrier":
        assert report.errors == []
        assert bool(report.warnings) == (soc == "ascend910b")
        if not report.warnings:
            return
    findings = report.warnings if mistake == "no_barrier" else report.errors
    line, other_line = marked_lines(name, "finds")[mistake], marked_lines(name, "blames").get(mistake)
    found = [f for f in findings if f.kind == KIND_OF_MISTAKE[mistake] and {line, other_line or line} <= lines_of(f)]
    assert [f.file for f in found][:1] == [str(KERNELS / f"{name}.cpp")], "\n".join(map(str, findings))
    assert_right(case, soc=soc)


@pytest.mark.parametrize("case", CASES)
def test_findings_are_the_same_on_every_run(case):
    launch, arguments = library(case.__name__).launch, case()[0]
    first, second = (outcome(launch, *arguments, MISTAKES.index("blocks_overlap")) for _ in range(2))
    assert first == second


def test_a_race_names_both_accesses_the_bytes_and_the_flag():
    with pytest.raises(ascend.KernelError) as caught:
        library("softmax").launch(*softmax(1, 1, 8)[0], MISTAKES.index("uses_before_load"))
    line, other_line = (marked_lines("softmax", word)["uses_before_load"] for word in ("finds", "blames"))
    assert str(caught.value).startswith(
        f"{KERNELS / 'softmax.cpp'}:{line}: race: TROWMAX on V reads bytes 0 to 31 of UB, which TLOAD on MTE2 "
        f"writes at softmax.cpp:{other_line}. set_flag(PIPE_MTE2, PIPE_V, id) after that and "
        "wait_flag(PIPE_MTE2, PIPE_V, id) before this would order them. Called from softmax.cpp:"
    )


def test_a_missing_barrier_warns_and_returns():
    arguments, out, expected = softmax()
    with pytest.warns(ascend.KernelWarning, match=r"pipe_barrier\(PIPE_V\)") as caught:
        [report] = library("softmax").launch(*arguments, MISTAKES.index("no_barrier"))
    assert caught[0].message.findings == report.warnings
    assert caught[0].filename == __file__
    torch.testing.assert_close(out, expected.float())


@pytest.mark.parametrize("check", [True, False])
def test_an_access_beyond_a_tensor_is_not_performed(check):
    memory, x = torch.full((16, 8), 7.0), torch.randn(3, 8)
    [report] = outcome(library("softmax", check=check).launch, 1, memory[:3], x, 3, 8, MISTAKES.index("past_tensor"))
    assert "out_of_bounds" in {finding.kind for finding in report.errors}
    torch.testing.assert_close(memory[:3], x.softmax(-1))
    assert memory[3:].eq(7).all()


def test_the_report_counts_instructions_and_bytes():
    report = assert_right(matmul, (64, 128, 192))
    assert (report.kernel, report.blocks) == ("matmul", 2)
    assert report.instructions == {"MTE2": 12, "MTE1": 12, "M": 6, "FIX": 2}
    assert report.peak_bytes == {"L1": 16384, "L0A": 8192, "L0B": 8192, "L0C": 16384}


RAISED_TWICE_AT = marked_lines("softmax", "finds")["raises_twice"]


@pytest.mark.parametrize(
    ("entry", "hides"),
    [
        ("flag", True),
        (("flag", RAISED_TWICE_AT), True),
        (("flag", "softmax.cpp", RAISED_TWICE_AT), True),
        (("flag", KERNELS / "softmax.cpp", 0), True),
        (("race", RAISED_TWICE_AT), False),
        (("flag", RAISED_TWICE_AT + 2), False),
        (("flag", "max.cpp", RAISED_TWICE_AT), False),
    ],
)
def test_findings_are_suppressed_by_kind_and_line(entry, hides):
    [report] = outcome(library("softmax", suppress=(entry,)).launch, *softmax()[0], MISTAKES.index("raises_twice"))
    assert (RAISED_TWICE_AT not in {finding.line for finding in report.errors}) == hides


def test_what_stops_a_launch_cannot_be_suppressed():
    with pytest.raises(ascend.KernelError, match="deadlock"):
        library("softmax", suppress=("deadlock",)).launch(*softmax()[0], MISTAKES.index("waits_unraised"))
