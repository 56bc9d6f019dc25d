"""One benchmark case, checked against its peers and then timed beside them."""

import statistics
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tegula.bench.limits import Limits
from tegula.bench.timing import speedup, time_in_turn
from tegula.testing.inputs import unpacked
from tegula.testing.record import Benchmark, Record

PYTORCH = "PyTorch"


class DisagreementError(Exception):
    """A peer computes something else, so comparing times would mean nothing."""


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


def _bytes_moved(record: Record, benchmark: Benchmark, results: list[Tensor]) -> int:
    arguments = unpacked(benchmark.arguments)
    written = [arguments.get(name) for name in record.mutates]
    return sum(x.nbytes for x in _tensors([*arguments.values(), *written, *results]))


@torch.no_grad()
def measure(record: Record, benchmark: Benchmark, seconds: float) -> Measurement:
    ours = partial(record.operator, **benchmark.arguments)
    peers = {PYTORCH: benchmark.pytorch, **benchmark.other_peers}
    results = _tensors(record.unwrap(ours()))
    for name, peer in peers.items():
        if not _agree(results, _tensors(peer())):
            raise DisagreementError(f"{record.short_name} and {name} disagree on {benchmark.label}")
    moved = _bytes_moved(record, benchmark, results)

    own_times, *peer_times = time_in_turn([ours, *peers.values()], seconds)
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
