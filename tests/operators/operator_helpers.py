"""What the operator tests share, beyond the checks that `tegula verify` runs too."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tegula.testing.checks import context, name_results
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


def results_of(function, record, arguments):
    """The results of some form of the operator, which writes to copies of the arguments."""
    copies = map_tensors(torch.clone, arguments)
    return name_results(record, record.unwrap(function(**copies)), copies)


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
