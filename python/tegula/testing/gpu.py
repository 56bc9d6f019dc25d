"""Takes the checks to a GPU, and adds those that only a GPU needs. Inputs and references stay on the CPU."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from tegula._operator import kernels_only
from tegula.testing import checks
from tegula.testing.inputs import CPU, TYPE_CHOICES, Arguments, Draw, is_float_tensor, map_tensors
from tegula.testing.layouts import memory_of, sliced
from tegula.testing.record import Invalid, Record

Result = TypeVar("Result")


class DeviceCopy:
    """A call's tensors on a device, with the memory around them, so that strides, offsets and gaps all survive."""

    def __init__(self, arguments: Arguments, device: torch.device) -> None:
        self.device = device
        self._memories: dict[int, tuple[Tensor, Tensor]] = {}
        self.arguments = map_tensors(self._move, arguments)

    def _move(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return x
        if x.layout != torch.strided:
            return x.to(self.device)
        host = memory_of(x)
        _, memory = self._memories.setdefault(host.data_ptr(), (host, host.to(self.device, copy=True)))
        moved = torch.empty(0, dtype=x.dtype, device=self.device)
        return moved.set_(memory.untyped_storage(), x.storage_offset(), x.shape, x.stride())

    def clear(self) -> None:
        for host, memory in self._memories.values():
            memory.copy_(torch.zeros_like(host))

    def upload(self) -> None:
        for host, memory in self._memories.values():
            memory.copy_(host)

    def download(self) -> None:
        for host, memory in self._memories.values():
            host.copy_(memory)

    def fetch(self, returned: Any) -> Any:
        if isinstance(returned, tuple):
            return tuple(map(self.fetch, returned))
        if returned is not None and returned.device != self.device:
            raise AssertionError(f"a result is on {returned.device}, expected {self.device}")
        return None if returned is None else returned.cpu()


@functools.cache
def _capturing_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def capture(work: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
    """`torch.cuda.graph` on the current GPU, without the garbage collection that makes each use of that slow."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(_capturing_stream(torch.cuda.current_device())), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        graph.capture_begin()
        try:
            return graph, work()
        finally:
            graph.capture_end()


def can_capture() -> bool:
    """Graphs need the caching allocator, which is turned off so that compute-sanitizer sees where tensors end."""
    return os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") == "0"


@dataclass(frozen=True)
class OnDevice(Record):
    """A record whose operator takes and returns CPU tensors, but runs its kernel on copies on a device."""

    device: torch.device = CPU

    def run(self, copy: DeviceCopy) -> Any:
        with kernels_only():
            return super().operator(**copy.arguments)

    @property
    def operator(self) -> Callable[..., Any]:
        def on_device(**arguments: Any) -> Any:
            copy = DeviceCopy(arguments, self.device)
            try:
                return copy.fetch(self.run(copy))
            finally:
                copy.download()

        return on_device


@dataclass(frozen=True)
class Replayed(OnDevice):
    """The call is captured while its inputs hold zeros. Its second replay counts, so the first must leave no trace."""

    def run(self, copy: DeviceCopy) -> Any:
        copy.clear()
        graph, returned = capture(functools.partial(super().run, copy))
        for _ in range(2):
            copy.upload()
            graph.replay()
        torch.cuda.synchronize()
        return returned


def on_device(record: Record, device: torch.device) -> OnDevice:
    return OnDevice(**vars(record), device=device)


def kernel_samples(record: Record, draw: Draw) -> Iterator[Arguments]:
    """The samples that the CUDA kernel takes."""
    kernel = record.cuda_kernel
    return (sample for sample in record.samples(draw) if kernel and kernel.takes(sample[record.main_input]))


def check_replay(record: OnDevice, arguments: Arguments) -> None:
    """A graph gives the bits of an eager call, so the launcher reads no values and uses only the current stream."""
    eager = checks.run_operator(record, arguments)
    with checks.context("replayed from a CUDA graph"):
        checks.assert_same_bits(eager, checks.run_operator(Replayed(**vars(record)), arguments))


def check_guards(record: OnDevice, arguments: Arguments) -> checks.Results:
    """Whatever the integers hold, the inputs stay as they are, and no poison from around them reaches a result."""
    results = checks.run_operator(record, map_tensors(sliced, arguments))
    for name, result in results.items():
        if result is not None and result.isnan().any():
            raise AssertionError(f"{name} holds NaN, so it was left unwritten or read from outside a tensor")
    return results


def is_wrong_in_value_alone(record: OnDevice, invalid: Invalid) -> bool:
    """Whether the call is accepted once its tensors have no values. Only integers are refused for what they hold."""
    culprit = invalid.arguments.get(invalid.culprit)
    if not isinstance(culprit, Tensor) or is_float_tensor(culprit):
        return False
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        record.run(DeviceCopy(invalid.arguments, torch.device("meta")))
        return True
    return False


def value_cases(record: OnDevice) -> Iterator[checks.Case]:
    for types in TYPE_CHOICES:
        yield from checks.cases_of(checks.check_values, record, kernel_samples(record, Draw(types)))


def layout_cases(record: OnDevice) -> Iterator[checks.Case]:
    """Kernels have faster paths for calls in one type, which mixed types would not reach."""
    for types in ("bf16", "mixed"):
        yield from checks.cases_of(checks.check_layouts, record, kernel_samples(record, Draw(types)))


def replay_cases(record: OnDevice) -> Iterator[checks.Case]:
    if record.device.type == "cuda" and can_capture():
        yield from checks.cases_of(check_replay, record, kernel_samples(record, Draw("bf16")))


def refusal_cases(record: OnDevice) -> Iterator[checks.Case]:
    """A kernel cannot raise, so it guards against what the CPU refuses by value."""
    for invalid in checks.invalid_calls(record):
        if is_wrong_in_value_alone(record, invalid):
            yield invalid.arguments, functools.partial(check_guards, record, invalid.arguments)
        else:
            yield invalid.arguments, functools.partial(checks.check_refusal, record, invalid)


CASES = (value_cases, layout_cases, replay_cases, refusal_cases)
