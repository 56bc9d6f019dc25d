"""What the operator tests share, beyond the checks that `tegula verify` runs too."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tegula.testing.checks import assert_results, context, name_results, run_reference
from tegula.testing.inputs import Draw, describe, is_float_tensor, map_tensors


def check_each(check, record, samples):
    for arguments in samples:
        with context(f"{record.name}({describe(arguments)})"):
            check(record, arguments)


def finite_samples(record, types="fp32"):
    for sample in record.samples(Draw(types)):
        if all(value.isfinite().all() for value in sample.values() if is_float_tensor(value)):
            yield sample


def one_sample_per_option(record, types="fp32"):
    """The first sample for each choice of options, for tests that cost too much to run at every size."""
    chosen = {}
    for sample in finite_samples(record, types):
        options = [(name, value if isinstance(value, bool | str) else type(value)) for name, value in sample.items()]
        chosen.setdefault(frozenset(options), sample)
    return list(chosen.values())


def few_kernel_samples(record, types="bf16"):
    """Those of `one_sample_per_option` that the CUDA kernel takes."""
    samples = one_sample_per_option(record, types)
    return [sample for sample in samples if record.cuda_kernel.takes(sample[record.main_input])]


def results_of(function, record, arguments):
    """The results of some form of the operator, which writes to copies of the arguments."""
    copies = map_tensors(torch.clone, arguments)
    return name_results(record, record.unwrap(function(**copies)), copies)


def untouched_memory(device):
    """Over 2^31 elements. On the CPU only the pages written to ever exist."""
    return torch.empty(2**31 + 2**22, dtype=torch.bfloat16, device=device)


def stretched(x, axis, memory):
    """A copy of x whose last index along one axis lies 2^31 elements or more from its first, and is still aligned."""
    strides = list(x.contiguous().stride())
    strides[axis] = -(-(2**31) // (16 * (x.shape[axis] - 1))) * 16
    return memory.as_strided(x.shape, strides).copy_(x)


def check_far_offsets(record, arguments, memory):
    exact = run_reference(record, arguments)
    floats = {name: x for name, x in arguments.items() if is_float_tensor(x) and x.dtype == memory.dtype}
    for name, axis in [(name, axis) for name, x in floats.items() for axis in range(x.dim()) if x.shape[axis] > 1]:
        call = map_tensors(lambda x: x.to(memory.device, copy=True), arguments)
        call[name] = stretched(call[name], axis, memory)
        got = name_results(record, record.unwrap(record.operator(**call)), call)
        with context(f"axis {axis} of {name}"):
            assert_results(record, call, map_tensors(torch.Tensor.cpu, got), exact)


class NativeCalls(TorchDispatchMode):
    """Gathers the calls that reach a kernel in torch.ops.tegula."""

    def __init__(self):
        super().__init__()
        self.calls = []

    @property
    def names(self):
        return [operator.name().removeprefix("tegula::") for operator, _, _ in self.calls]

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tegula" and not operator.name().startswith("tegula::check_"):
            self.calls.append((operator, args, kwargs or {}))
        return operator(*args, **(kwargs or {}))
