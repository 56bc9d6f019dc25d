"""The CUDA kernels on a GPU: their results, and their place among streams, threads, graphs and compilers."""

import fcntl
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from operator_helpers import NativeCalls, check_each, few_kernel_samples, finite_samples, results_of

import tegula
from tegula.cli import main
from tegula.testing import checks
from tegula.testing.gpu import DeviceCopy, OnDevice, kernel_samples, on_device
from tegula.testing.inputs import Draw, is_float_tensor, map_tensors
from tegula.testing.record import Invalid
from tegula.testing.records.inverse import mild
from tegula.testing.records.linear_attention import call

pytestmark = pytest.mark.filterwarnings("error::tegula.FallbackWarning")


def moved(arguments, gpu):
    return DeviceCopy(arguments, gpu).arguments


def test_verify(record, gpu, capsys):
    status = main(["verify", record.short_name, f"--device={gpu}", "--json"])
    report = json.loads(capsys.readouterr().out)
    (outcome,) = report["results"]
    assert not outcome["failures"], "\n".join([f"{len(outcome['failures'])} failed", *outcome["failures"][:8]])
    assert (status, outcome["device"], report["machine"]["gpu"]["name"]) == (
        0,
        str(gpu),
        torch.cuda.get_device_name(gpu),
    )


def test_broadcasts(record, gpu):
    check_each(checks.check_broadcasts, on_device(record, gpu), few_kernel_samples(record))


class OnSideStream(OnDevice):
    """The inputs arrive late on that stream, so a kernel on any other would find zeros."""

    def run(self, copy):
        values = map_tensors(torch.clone, copy.arguments)
        copy.clear()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**7)
            for name, x in copy.arguments.items():
                if isinstance(x, torch.Tensor):
                    x.copy_(values[name])
            returned = super().run(copy)
        torch.cuda.synchronize()
        return returned


def test_a_side_stream(record, gpu):
    check_each(checks.check_values, OnSideStream(**vars(record), device=gpu), few_kernel_samples(record)[:3])


def test_python_threads_get_the_same_bits(record, gpu):
    def run(sample):
        with torch.cuda.stream(torch.cuda.Stream(gpu)):
            return results_of(on_device(record, gpu).operator, record, sample)

    samples = list(kernel_samples(record, Draw("bf16")))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, samples * 2))
    for first, second in zip([*map(run, samples)] * 2, together, strict=True):
        checks.assert_same_bits(first, second)


def test_a_first_call_may_be_made_inside_a_graph(gpu):
    code = f"""
        import torch
        from tegula.testing import checks, gpu, inputs, record

        for each in record.load_records().values():
            there = gpu.on_device(each, torch.device("{gpu}"))
            for sample in gpu.kernel_samples(each, inputs.Draw("fp16")):
                with checks.context(f"{{each.name}}({{inputs.describe(sample)}})"):
                    replayed = checks.run_operator(gpu.Replayed(**vars(there)), sample)
                    checks.assert_same_bits(replayed, checks.run_operator(there, sample))
    """
    done = subprocess.run([sys.executable, "-c", inspect.cleandoc(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_autocast_changes_nothing(record, gpu):
    def check(record, arguments):
        with torch.autocast(gpu.type, torch.bfloat16):
            cast = checks.run_operator(record, arguments)
        checks.assert_same_bits(cast, checks.run_operator(record, arguments))

    check_each(check, on_device(record, gpu), few_kernel_samples(record, "fp32"))


def test_opcheck(record, gpu):
    with NativeCalls() as native:
        record.operator(**moved(few_kernel_samples(record, "mixed")[0], gpu))
    assert native.calls
    for each in native.calls:
        torch.library.opcheck(*each)


def test_compiles_as_one_graph(record, gpu):
    samples = few_kernel_samples(record)
    packed = [sample for sample in samples if "cu_seqlens" in sample or "seq_idx" in sample]
    for dynamic, sample in enumerate([samples[0], (packed or samples)[-1]]):
        torch.compiler.reset()
        compiled = torch.compile(record.operator, fullgraph=True, dynamic=bool(dynamic), backend="aot_eager")
        eager = results_of(record.operator, record, moved(sample, gpu))
        checks.assert_same_bits(eager, results_of(compiled, record, moved(sample, gpu)))


def assert_near(got, exact):
    """To the accuracy of PyTorch's own fp32 operators."""
    for name, result in got.items():
        if result is not None:
            torch.testing.assert_close(
                result.as_subclass(torch.Tensor).cpu().double(), exact[name], rtol=1e-4, atol=1e-4
            )


@pytest.mark.usefixtures("not_yet_warned")
def test_gradients_take_the_plain_route(record, gpu):
    def gradient(arguments):
        x = arguments[record.main_input].detach().requires_grad_()
        out = results_of(record.operator, record, arguments | {record.main_input: x})["result 0"]
        return torch.autograd.grad(out.square().sum(), x)[0]

    sample = next(finite_samples(record))
    with pytest.warns(tegula.FallbackWarning, match="needs gradients, so it runs as plain PyTorch"):
        got, want = gradient(moved(sample, gpu)), gradient(sample)
    assert_near({"x": got}, {"x": want.double()})


class Tagged(torch.Tensor):
    pass


@pytest.mark.usefixtures("not_yet_warned")
def test_a_subclass_takes_the_plain_route(record, gpu):
    sample = next(finite_samples(record))
    tagged = map_tensors(lambda x: x.as_subclass(Tagged), moved(sample, gpu))
    with pytest.warns(tegula.FallbackWarning, match="has no cuda kernel for the tensor subclass Tagged"):
        assert_near(results_of(record.operator, record, tagged), checks.run_reference(record, sample))


def typical_call(name, draw, width):
    """One item of a batch, with this last dimension in the first argument."""
    if "delta_rule" in name or "kda" in name:
        if name.startswith("chunk"):
            return call(draw, 1, 128, 4, 4, width, 128, kda="kda" in name)
        return call(draw, 1, 1, 4, 4, width, 128, kda="kda" in name, initial_state=Draw().normal(1, 4, width, 128))
    rows, filters = draw.normal(1, 64, width), draw.normal(64, 4)
    return {
        "swiglu": dict(x=rows, up=draw.normal(1, 64, width)),
        "rms_norm": dict(x=rows),
        "rms_norm_gated": dict(x=rows, gate=draw.normal(1, 64, width)),
        "causal_conv1d_fn": dict(x=rows, weight=filters),
        "causal_conv1d_update": dict(x=draw.normal(1, 64, 1), conv_state=draw.normal(1, 64, 3), weight=filters),
        "unit_tri_inv": dict(m=mild(draw, 1, width, width)),
        "pto_tri_inv": dict(x=mild(draw, 1, width, width)),
        "pto_tri_inv_rec_unroll": dict(M=mild(draw, 1, width, 2, width), is_bsnd_format=True),
    }[name]


@pytest.mark.usefixtures("not_yet_warned")
def test_too_wide_a_call_takes_the_plain_route(record, gpu):
    widest = record.cuda_kernel.widest
    if widest is None:
        pytest.skip("the kernel takes any width")
    checks.check_values(on_device(record, gpu), typical_call(record.short_name, Draw(), widest))
    sample = typical_call(record.short_name, Draw(), widest + 1)
    with pytest.warns(tegula.FallbackWarning, match=f"has no cuda kernel for a last dimension above {widest},"):
        assert_near(results_of(record.operator, record, moved(sample, gpu)), checks.run_reference(record, sample))


def test_a_mix_of_devices_is_refused(record, gpu):
    others = [torch.device("cpu"), *(torch.device("cuda", index) for index in range(torch.cuda.device_count()))]
    for sample in few_kernel_samples(record):
        unread = {record.main_input, "cu_seqlens_cpu", "chunk_indices"}
        unread |= {"cu_seqlens"} if "M" in sample and not sample.get("is_bsnd_format") else set()
        for name in [name for name, x in sample.items() if isinstance(x, torch.Tensor) and name not in unread]:
            for other in set(others) - {gpu}:
                checks.check_refusal(record, Invalid(name, moved(sample, gpu) | {name: sample[name].to(other)}))


@pytest.fixture
def most_of_the_memory(gpu):
    """One process at a time, where the tests run in several."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info(gpu)[0] < 36 * 2**30:
            pytest.skip("needs 36 GiB of the GPU's memory")
        yield
        torch.cuda.empty_cache()


@pytest.mark.usefixtures("most_of_the_memory")
def test_results_of_more_than_2_to_the_31_elements(record, gpu):
    item = typical_call(record.short_name, Draw("bf16"), min(record.cuda_kernel.widest or 128, 128))
    exact = checks.run_reference(record, item)
    count = 2**31 // max(x.numel() for x in exact.values()) + 3
    batch = moved(item, gpu)
    batch |= {name: x.expand(count, *x.shape[1:]).clone() for name, x in batch.items() if is_batched(name, x)}
    results = checks.name_results(record, record.operator(**batch), batch)
    checks.assert_results(record, item, map_tensors(lambda x: x[-1:].cpu(), results), exact)
    assert all(torch.equal(x, x[-1:].expand_as(x)) for x in results.values())


def is_batched(name, x):
    return is_float_tensor(x) and name != "weight"


def test_bench(gpu, capsys):
    assert main(["bench", "swiglu", f"--device={gpu}", "--seconds=0", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["machine"]["gpu"]["name"] == torch.cuda.get_device_name(gpu)
    assert [list(each["peers"]) for each in report["results"]] == [["PyTorch"]] * 3
