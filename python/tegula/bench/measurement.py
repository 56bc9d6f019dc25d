"""One benchmark case, checked against its peers and then timed beside them."""

import statistics
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tegula._packed_weight import PackedWeight
from tegula.bench import gpu
from tegula.bench.limits import Limits
from tegula.bench.timing import Work, speedup, time_in_turn
from tegula.testing.gradient_checks import differentiable
from tegula.testing.inputs import Draw
from tegula.testing.record import Benchmark, Record

PYTORCH = "PyTorch"


class PeerError(Exception):
    """A peer fails or computes something else, so comparing times would mean nothing."""


@dataclass(frozen=True)
class PeerTime:
    seconds: float
    speedup: float
    """The peer's time over ours."""


@dataclass(frozen=True)
class Measurement:
    operator: str
    case: str
    operations: int
    bytes: int
    seconds: float
    peers: dict[str, PeerTime]

    def shares_of(self, limits: Limits) -> dict[str, float]:
        return {
            "share_of_fma_limit": self.operations / self.seconds / limits.operations_per_second,
            "share_of_memory_limit": self.bytes / self.seconds / limits.bytes_per_second,
        }


def _tensors(returned: Any) -> list[Tensor]:
    values = returned if isinstance(returned, tuple | list) else [returned]
    return [value for value in values if isinstance(value, Tensor)]


def _agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return False
    # A peer may round after every step, and sum in any order. This tells only whether it does the same job.
    tolerance = max([1e-4, *(4 * torch.finfo(x.dtype).eps for x in ours if x.is_floating_point())])
    pairs = ((a.float(), b.float()) for a, b in zip(ours, theirs, strict=True))
    return all((a - b).norm() <= tolerance * a.norm() for a, b in pairs)


def _are_alike(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """Whether two sets of thousands of draws have the same share below each of some of our quantiles."""
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return False
    own, other = (torch.cat([x.flatten().double() for x in each])[:, None] for each in (ours, theirs))
    marks = own.quantile(torch.linspace(0.1, 0.9, 5, dtype=torch.float64))
    return bool(((own <= marks).sum(0) - (other <= marks).sum(0)).abs().max() <= 4 * len(own) ** 0.5)


def _bytes_moved(record: Record, benchmark: Benchmark, results: list[Tensor]) -> int:
    written = [benchmark.arguments.get(name) for name in record.mutates]
    moved = [*benchmark.arguments.values(), *written, *results]
    return sum(x.nbytes for x in moved if isinstance(x, Tensor | PackedWeight))


def _check_agreement(record: Record, benchmark: Benchmark, results: list[Tensor], peers: dict[str, Work]) -> None:
    for name, peer in peers.items():
        try:
            theirs = _tensors(peer())
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # An optional package may raise anything, and the other cases still count.
            raise PeerError(f"{name} fails on {record.short_name}, {benchmark.label}: {error}") from error
        match = _are_alike if record.is_sampler else _agree
        if not match(*([*map(benchmark.comparable, each)] for each in (results, theirs))):
            raise PeerError(f"{record.short_name} and {name} disagree on {benchmark.label}")


@torch.no_grad()
def measure(record: Record, benchmark: Benchmark, seconds: float) -> Measurement:
    ours = partial(record.operator, **benchmark.arguments)
    peers = ({PYTORCH: benchmark.pytorch} if benchmark.pytorch else {}) | dict(benchmark.other_peers)
    results = _tensors(record.unwrap(ours()))
    _check_agreement(record, benchmark, results, peers)
    return _time(record, benchmark, _bytes_moved(record, benchmark, results), ours, peers, seconds)


def has_backward(record: Record, benchmark: Benchmark) -> bool:
    """A call that writes a state would chain each round's graph to the last."""
    writes = any(name in benchmark.arguments for name in record.mutates)
    return record.backward is not None and not record.backward.declines(benchmark.arguments) and not writes


def measure_with_backward(record: Record, benchmark: Benchmark, seconds: float) -> Measurement:
    """Times the forward and the backward pass together, for the first result and all inputs."""
    forward = partial(record.operator, **benchmark.arguments)
    inputs = [benchmark.arguments[name].requires_grad_() for name in differentiable(record, benchmark.arguments)]
    results = _tensors(forward())
    seed = Draw().normal(*results[0].shape).to(results[0].dtype)

    def both_passes(work: Work) -> Work:
        return lambda: torch.autograd.grad(_tensors(work())[0], inputs, seed)

    ours, peers = both_passes(forward), {PYTORCH: both_passes(benchmark.pytorch)} if benchmark.pytorch else {}
    _check_agreement(record, benchmark, _tensors(ours()), peers)
    moved = 2 * _bytes_moved(record, benchmark, results) + sum(x.nbytes for x in inputs)
    both = replace(benchmark, operations=round(benchmark.operations * (1 + benchmark.backward_cost)))
    return _time(record, both, moved, ours, peers, seconds)


def _time(
    record: Record, benchmark: Benchmark, moved: int, ours: Work, peers: dict[str, Work], seconds: float
) -> Measurement:
    timer = gpu.time_in_turn if benchmark.arguments[record.main_input].is_cuda else time_in_turn
    own_times, *peer_times = timer([ours, *peers.values()], seconds)
    return Measurement(
        operator=record.short_name,
        case=benchmark.label,
        operations=benchmark.operations,
        bytes=moved,
        seconds=statistics.median(own_times),
        peers={
            name: PeerTime(statistics.median(times), speedup(own_times, times))
            for name, times in zip(peers, peer_times, strict=True)
        },
    )
