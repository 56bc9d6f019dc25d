"""From a file to a library: the cache, the compiler's errors, CMake and the debugger."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest
from simulator_helpers import KERNELS

from tegula import ascend

ANSWER = '#include "number.h"\nextern "C" int answer() { return NUMBER; }\n'


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "a cache, with $igns"))
    return tmp_path / "a cache, with $igns" / "ascend"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my \"kernels\" $(true) 'é'"
    folder.mkdir()
    (folder / "number.h").write_text("#ifndef NUMBER\n#define NUMBER 1\n#endif\n")
    (folder / "-the answer.cpp").write_text(ANSWER)
    return folder / "-the answer.cpp"


def answer(source, **options):
    return ascend.load(source, kind="vector", **options).answer().returned


def test_the_manuals_first_kernel_prints_what_it_says(tmp_path, monkeypatch):
    manual = (KERNELS.parents[2] / "docs" / "ascend.md").read_text(encoding="utf-8")
    kernel, call, output = re.findall(r"(?s)```\w+\n(.*?)```", manual)[:3]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.cpp").write_text(kernel)
    with pytest.raises(ascend.KernelError) as caught:
        exec(call, {})
    assert f"KernelError: {caught.value}".replace(f"{tmp_path}/", "").split() == output.split()

    flags = "set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0); wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);"
    (tmp_path / "twice.cpp").write_text(kernel.replace("TADD(", flags + "TADD("))
    exec(call, {})


def test_the_cache_follows_headers_and_macros(source, cache):
    assert answer(source) == 1
    [library] = cache.glob("*.so")
    built = library.stat().st_mtime_ns
    assert answer(source, check=False, timeout=5) == 1
    assert [each.stat().st_mtime_ns for each in cache.glob("*.so")] == [built]
    assert answer(source, defines={"NUMBER": 'sizeof("a; $(b)")'}) == 8
    source.with_name("number.h").write_text("#define NUMBER 2\n")
    assert answer(source) == 2


def test_processes_share_a_cache_and_mend_it(source, cache):
    def in_a_process(_=None):
        code = "import sys, tegula; print(tegula.ascend.load(sys.argv[1], kind='mixed').answer().returned)"
        return subprocess.run([sys.executable, "-c", code, source], capture_output=True, text=True, check=True).stdout

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(in_a_process, range(2))) == ["1\n"] * 2
    [library] = cache.glob("*.so")
    library.write_bytes(library.read_bytes()[:9000])
    assert in_a_process() == "1\n"


def test_a_build_outlives_its_cache(source, cache, monkeypatch):
    script = 'case "$*" in *.ii*) rm -rf "$TEGULA_CACHE_DIR";; esac; exec c++ "$@"'
    monkeypatch.setenv("CXX", shlex.join(["sh", "-c", script, "sh"]))
    assert answer(source) == 1


def test_a_cache_that_cannot_be_written_is_done_without(source, cache):
    cache.parent.touch()  # Permissions would not stop root.
    assert answer(source) == 1


@pytest.mark.parametrize("deletes_cache", [False, True])
def test_a_finding_names_a_file_with_any_name(source, cache, deletes_cache):
    source.write_text(
        """#include <pto/pto-inst.hpp>
        __global__ AICORE void bad() {
          pipe_barrier(PIPE_S);
        }
        extern "C" void launch() { bad<<<1, nullptr, nullptr>>>(); }"""
    )
    library = ascend.load(source, kind="vector")
    if deletes_cache:
        shutil.rmtree(cache)
    with pytest.raises(ascend.KernelError) as caught:
        library.launch()
    assert [(finding.file, finding.line) for finding in caught.value.findings] == [(str(source), 3)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("TMRGSORT(row, row);", "The simulator has no instruction TMRGSORT"),
        ("TEXP(at<Vec<int32_t, 1, 8>>(0), row);", "TEXP needs Vec tiles of one type"),
        ("TMOV(row, at<Nz<float, 16, 64>>(0));", "no path between these two buffers"),
        ("Vec<float, 1, 7> odd;", "a multiple of 32 bytes"),
        ("nonsense", "nonsense"),
    ],
)
def test_a_compile_error_keeps_its_line(tmp_path, statement, message):
    launch = "__global__ AICORE void k() {} void f() { k<<<1,\nnullptr,\nnullptr>>>(); }"
    (tmp_path / "bad.cpp").write_text(f'#include "snippets.h"\n{launch}\nAICORE void g(Row row) {{ {statement} }}')
    with pytest.raises(ascend.CompileError, match=message) as caught:
        ascend.load(tmp_path / "bad.cpp", kind="vector", include_dirs=[KERNELS])
    assert "bad.cpp:5:" in str(caught.value)


def test_a_file_may_have_its_own_detail_namespace(source):
    source.write_text(
        """#include <pto/pto-inst.hpp>
        using namespace pto;
        namespace detail { int number = 3; }
        extern "C" int answer() { return detail::number; }"""
    )
    assert answer(source) == 3


def test_a_missing_compiler_is_named(source, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-c++")
    with pytest.raises(ascend.CompileError, match=r"'no-such-c\+\+' was not found; install GCC or Clang"):
        answer(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "scalar"}, "kind must be"),
        ({"kind": {"other": "vector"}}, "lacks 'softmax'"),
        ({"soc": "ascend310"}, "soc must be"),
        ({"cores": 0}, "cores must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"defines": {"-o x": 1}}, "names of macros"),
        ({"defines": {"A": "1\n#error"}}, "one line"),
        ({"suppress": ["races"]}, "with the kinds race, "),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ascend.load(KERNELS / "softmax.cpp", **{"kind": "vector"} | options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.cpp"):
        answer(tmp_path / "absent.cpp")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """tests/ascend/project, built by CMake in a folder with spaces."""
    root = tmp_path_factory.mktemp("cmake") / "a project"
    shutil.copytree(KERNELS.with_name("project"), root)
    shutil.copytree(KERNELS, root / "kernels")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

    def run(*command):
        done = subprocess.run(command, cwd=root, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("cmake", "-B", "build", "-G", "Ninja", "-Dtegula_DIR=" + run("tegula", "cmake-dir").rstrip("\n"))
    run("cmake", "--build", "build")
    assert str(root / "kernels" / "mistakes.h") in run("ninja", "-C", "build", "-t", "deps")
    return root / "build" / "check_softmax"


def test_a_cmake_project_runs_kernels_and_fetches_findings(program):
    lines = subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0] == "softmax: 0 errors, 0.125"
    assert lines[1].startswith("softmax: 1 errors")
    assert lines[2].startswith("flag at softmax.cpp:")


@pytest.mark.skipif(not shutil.which("gdb") or platform.machine() != "x86_64", reason="it needs gdb on x86-64")
def test_the_debugger_stops_in_the_kernel(program):
    commands = ["run", "frame", "print cols", "print x[1]", "continue"]
    gdb = ["gdb", "-batch", "-nx", *(word for command in commands for word in ("-ex", command)), program]
    output = subprocess.run(gdb, capture_output=True, text=True, check=True).stdout
    assert "#0  " in output, output
    assert "pipe_barrier(PIPE_FIX)" in output.split("#0  ")[1].splitlines()[1]
    assert "$1 = 8\n$2 = 3\n" in output
    assert "exited normally" in output
