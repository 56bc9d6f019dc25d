"""Everything around a kernel: errors, the checked mode, caches, tuning, and how Triton finds the back end."""

import abc
import importlib
import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import tegula
from tegula import _native
from tegula.triton import CompileError, LaunchError, _build


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return re.escape(f"{__file__}:{first + next(number for number, line in enumerate(lines) if text in line)}")


def run_python(code, tmp_path, **variables):
    (tmp_path / "script.py").write_text(inspect.cleandoc(code))
    command = [sys.executable, tmp_path / "script.py"]
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@triton.jit
def copy(x, out, count, shift=0, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at + shift, mask=at < count)
    tl.store(out + at, values, mask=at < count)


@triton.jit
def stray(x, way: tl.constexpr, far):
    if way == "scalar":
        tl.store(x + far, 1.0)  # scalar
    elif way == "gather":
        tl.store(x, tl.sum(tl.load(x + (tl.arange(0, 16) ^ 5) * far)))  # gather
    else:
        tl.atomic_add(x - far, 1.0)  # atomic


@pytest.mark.parametrize("per_lane", [False, True])
def test_the_checked_mode_names_the_line_and_touches_nothing(per_lane):
    memory = torch.zeros(300)
    x, out = torch.ones(100), memory[100:190]
    with pytest.raises(
        LaunchError, match=line_of(copy, "tl.store") + r".*program \(1, 0, 0\) stores .* of `out`, which has 360"
    ):
        copy[(2,)](x, out, 100, per_lane=per_lane)
    assert not memory[:100].any()
    assert not memory[164:].any()
    with pytest.raises(LaunchError, match=line_of(copy, "tl.load") + ".*loads outside.* bytes -8 to .* of `x`"):
        copy[(1,)](x, out, 9, -2, per_lane=per_lane)


@pytest.mark.parametrize("way", ["scalar", "gather", "atomic"])
def test_every_kind_of_access_is_checked(way):
    with pytest.raises(LaunchError, match=line_of(stray, f"# {way}")):
        stray[(1,)](torch.zeros(16), way, 2**40)


@pytest.mark.parametrize("per_lane", [False, True])
def test_masked_lanes_touch_no_memory_when_unchecked(per_lane):
    out = torch.ones(64)
    with tegula.triton.checked(False):
        copy[(1,)](out, out, 0, 2**45, per_lane=per_lane)
        copy[(0,)](out, out, 64, 2**45)
    assert out.all()


@triton.jit
def talkative(x):
    values = tl.load(x + tl.arange(0, 2))
    tl.device_print('100% "n"', values)
    tl.device_assert(values > 0, 'is "positive" */')


def test_prints_and_assertions_keep_their_text(capfd):
    with pytest.raises(LaunchError, match=line_of(talkative, "device_assert") + r'.*assertion: is "positive" \*/'):
        talkative[(1,)](torch.tensor([3, -4]), debug=True)
    assert capfd.readouterr().out.splitlines() == [
        f'pid (0, 0, 0) idx ({at}) 100% "n": {n}' for at, n in enumerate([3, -4])
    ]


@triton.jit
def assembly(x):
    tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))


@triton.jit
def rounded_down(x):
    tl.store(x, libdevice.add_rd(tl.load(x), 1.0))


def test_what_is_not_supported_is_named():
    with pytest.raises(
        CompileError, match=line_of(assembly, "inline_asm") + ": tt.elementwise_inline_asm is not supported"
    ):
        assembly[(1,)](torch.zeros(1, dtype=torch.int32))
    with pytest.raises(triton.CompilationError) as caught:
        rounded_down[(1,)](torch.zeros(1))
    assert "libdevice.add_rd is not supported on the CPU" in f"{caught.value} {caught.value.__cause__}"


def test_a_tensor_on_another_device_is_refused():
    with pytest.raises(
        ValueError, match=line_of(copy, "def copy") + ": kernel copy: out must be a CPU tensor, got one on meta"
    ):
        copy[(1,)](torch.ones(4), torch.ones(4, device="meta"), 4)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no such compiler++")
    with pytest.raises(CompileError, match=line_of(copy, "def copy") + ".*the C.. compiler 'no' was not found"):
        copy[(1,)](torch.ones(4), torch.ones(4), 4, BLOCK=8)


def test_autotuning_builds_once_for_each_distinct_kernel(monkeypatch):
    builds, run_tool = [], _build.run_tool
    monkeypatch.setattr(_build, "run_tool", lambda purpose, *words: builds.append(purpose) or run_tool(purpose, *words))
    configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block in (256, 512) for warps in (1, 2, 8)]
    tuned, x, out = triton.autotune(configs, key=["count"])(copy), torch.randn(3001), torch.empty(3001)
    tuned[lambda meta: (triton.cdiv(3001, meta["BLOCK"]),)](x, out, 3001)
    assert torch.equal(x, out)
    assert builds.count("compile the kernel's C++") == 2
    assert len(triton.testing.do_bench(lambda: copy[(1,)](x, out, 9), warmup=1, rep=2, quantiles=[0.2, 0.8])) == 2


def test_threads_may_launch_at_once():
    tensors = torch.randn(4, 2, 6400)
    copy[(1,)](*tensors[0], 6400)
    threads = [
        threading.Thread(target=lambda pair=pair: [copy[(100,)](*pair, 6400) for _ in range(50)]) for pair in tensors
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.equal(tensors[:, 0], tensors[:, 1])


def test_torch_compile_can_target_it():
    def block(x, table, picks):
        hidden = torch.nn.functional.gelu(x + table[picks])
        return hidden.softmax(-1), hidden.var(0), hidden.cumsum(1)

    inputs = torch.randn(33, 130), torch.randn(9, 130), torch.randint(9, (33,))
    torch.testing.assert_close(torch.compile(block, options={"cpu_backend": "triton"})(*inputs), block(*inputs))


KERNEL = """
    import torch, triton, triton.language as tl

    @triton.jit
    def fill(x):
        tl.store(x + tl.arange(0, 4), 7)

    x = torch.zeros(4)
    fill[(1,)](x)
    print(x.sum().item())
"""


def test_processes_share_a_cache_and_mend_it(tmp_path):
    def run_together(count, own):
        variables = dict(TEGULA_CACHE_DIR=str(tmp_path / "a cache"), TRITON_DEFAULT_BACKEND="cpu")
        processes = [
            run_python(KERNEL, tmp_path, **variables, TRITON_CACHE_DIR=f"{tmp_path}/{own}{n}") for n in range(count)
        ]
        return [process.communicate()[0].splitlines()[-1] for process in processes]

    assert run_together(2, "first") == ["28.0"] * 2
    [library] = Path(tmp_path, "a cache").rglob("*.so")
    library.write_bytes(library.read_bytes()[:999])
    assert run_together(1, "second") == ["28.0"]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "file"))
    assert _build.entry_point(
        _build.build('extern "C" TEGULA_API void tegula_kernel() {}', _build.active_instruction_set())
    )


@pytest.mark.skipif(shutil.which("clang++") is None, reason="needs Clang")
def test_clang_keeps_its_header_after_a_reinstall(tmp_path, monkeypatch):
    headers, find = shutil.copytree(_native.installed_file("kernels"), tmp_path / "kernels"), _native.installed_file
    monkeypatch.setattr(_native, "installed_file", lambda name: headers if name == "kernels" else find(name))
    monkeypatch.setenv("CXX", "clang++")
    _build.build("int before;", _build.active_instruction_set())
    os.utime(headers / "triton/runtime/abi.h", (1, 1))
    assert _build.build("int after;", _build.active_instruction_set())


def test_it_gives_way_to_a_gpu_and_loads_nothing(tmp_path):
    code = """
        import sys, triton
        from triton.backends import Backend, backends

        class Gpu:
            is_active = staticmethod(lambda: True)

        for name in set(backends) - {"cpu"}:
            del backends[name]
        backends["gpu"] = Backend(None, Gpu)
        print(type(triton.runtime.driver.active).__name__, {"tegula", "torch"} & set(sys.modules))
        del backends["gpu"]
        print(backends["cpu"].driver.is_active())
    """
    assert run_python(code, tmp_path, TRITON_DEFAULT_BACKEND="").communicate()[0].split() == ["Gpu", "set()", "True"]


def test_a_release_that_asks_for_more_methods_still_imports(monkeypatch):
    for part, name in (("compiler", "BaseBackend"), ("driver", "DriverBase")):
        home = importlib.import_module(f"triton.backends.{part}")
        base = type(name, (getattr(home, name),), {"novelty": abc.abstractmethod(lambda self: None)})
        monkeypatch.setattr(home, name, base)
        path = importlib.import_module(f"tegula_triton.{part}").__file__
        assert triton.backends._find_concrete_subclasses(types.SimpleNamespace(**runpy.run_path(path)), base)


def test_another_release_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.5.1")
    with pytest.raises(RuntimeError, match=r"supports Triton 3\.9, and this is 3\.5\.1"), tegula.triton.use_cpu():
        pass


@pytest.mark.parametrize("release", ["3.6.0", triton.__version__])
def test_torch_compile_survives_a_triton_that_the_back_end_cannot_use(tmp_path, release):
    code = f"""
        import pytest, torch, triton, triton.backends.driver
        from torch._inductor.runtime.autotune_cache import inductor_meta_from_config

        triton.__version__ = {release!r}
        del triton.backends.driver.decompose_descriptor
        with pytest.raises(RuntimeError, match="Tegula's CPU back end"):
            triton.runtime.driver.active
        print(inductor_meta_from_config()["backend_hash"])
    """
    assert run_python(code, tmp_path).communicate()[0].split() == ["None"]


@triton.jit
def named_like_options(num_ctas, per_lane):
    tl.store(per_lane, tl.load(num_ctas))


def test_a_tensor_may_have_the_name_of_an_option():
    x, out = torch.ones(2), torch.zeros(2)
    named_like_options[(1,)](num_ctas=x, per_lane=out)
    assert out.tolist() == [1, 0]


def test_torch_compile_survives_a_tegula_that_cannot_be_imported(tmp_path):
    code = """
        from torch._inductor.runtime.autotune_cache import inductor_meta_from_config

        print(inductor_meta_from_config()["backend_hash"])
    """
    assert run_python(code, tmp_path, TEGULA_ISA="mmx").communicate()[0].split() == ["None"]
