"""The record of the rotary embedding."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil


def apply_rotary(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None, interleaved: bool = False
) -> Tensor:
    rows = torch.arange(x.shape[-3]) if positions is None else positions.long()
    cos, sin = (table[..., rows, :].unsqueeze(-2) for table in (cos, sin))
    pairs = torch.arange(cos.shape[-1])
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    out = x.clone()
    out[..., first] = x[..., first] * cos - x[..., second] * sin
    out[..., second] = x[..., second] * cos + x[..., first] * sin
    return out


def _call(draw: Draw, shape: tuple[int, ...], *table: int) -> Arguments:
    angles = 3 * draw.normal(*table).float()
    return dict(x=draw.normal(*shape), cos=draw.cast(angles.cos()), sin=draw.cast(angles.sin()))


def _positions(*shape: int, below: int) -> Tensor:
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(0))


def samples(draw: Draw) -> Iterator[Arguments]:
    for interleaved in (False, True):
        for shape, pairs in [
            ((2, 5, 3, 16), 4),
            ((1, 1, 4, 128), 64),
            ((2, 3, 2, 256), 32),
            ((3, 35, 5, 72), 36),
            ((7, 2, 33), 16),
            ((2, 3, 1, 2), 1),
        ]:
            call = _call(draw, shape, 40, pairs) | dict(interleaved=interleaved)
            yield call | dict(positions=_positions(*shape[:-2], below=40))
            yield call
    for shape, table in [((2, 5, 3, 64), (2, 5, 32)), ((2, 5, 3, 20), (1, 5, 7)), ((5, 3, 20), (1, 5, 10))]:
        yield _call(draw, shape, *table)
    yield _call(draw, (6, 2, 8), 3, 4) | dict(positions=_positions(6, below=3).int())
    yield _call(draw, (2, 3, 2, 8), 3, 0)
    for shape in [(0, 3, 2, 8), (2, 0, 2, 8), (2, 3, 0, 8)]:
        yield _call(draw, shape, 3, 4) | dict(positions=_positions(*shape[:2], below=3))


def invalid(draw: Draw) -> Iterator[Invalid]:
    valid, positions = _call(draw, (2, 3, 2, 8), 5, 4), _positions(2, 3, below=5)
    yield from spoil(
        valid,
        x=[draw.normal(3, 8), draw.normal(1, 2, 3, 2, 8)],
        cos=[draw.normal(*shape) for shape in [(4,), (2, 4), (5, 5), (3, 3, 4), (2, 4, 4), (2, 3, 1, 4)]],
        sin=[draw.normal(5, 3), draw.normal(4, 4), None],
        positions=[positions + 5, positions - 5, positions + 2**32, positions[0], positions.T, positions.float()],
    )
    yield from spoil(valid | dict(positions=positions), cos=[draw.normal(2, 3, 4)])


def benchmark(draw: Draw, tokens: int, heads: int, width: int, pairs: int) -> Benchmark:
    call = _call(draw, (1, tokens, heads, width), tokens, pairs)
    x = call["x"]
    cos, sin = (call[name].repeat(1, 2)[:, None] for name in ("cos", "sin"))

    def pytorch() -> Tensor:
        front = x[..., : 2 * pairs]
        front = front * cos + torch.cat([-front[..., pairs:], front[..., :pairs]], -1) * sin
        return front if 2 * pairs == width else torch.cat([front, x[..., 2 * pairs :]], -1)

    label = f"{draw.types} {tokens}x{heads}x{width}, R {2 * pairs}"
    return Benchmark(label, call, operations=6 * tokens * heads * pairs, pytorch=pytorch)


def benchmarks() -> Iterator[Benchmark]:
    yield benchmark(Draw("fp32"), 1024, 32, 128, 64)
    yield benchmark(Draw("bf16"), 1024, 32, 128, 64)
    yield benchmark(Draw("bf16"), 1024, 16, 80, 40)
    yield benchmark(Draw("bf16"), 1, 16, 256, 32)


APPLY_ROTARY = Record(
    "apply_rotary",
    "Rotary position embedding, whole or partial",
    apply_rotary,
    samples,
    invalid,
    benchmarks,
    terms=lambda _: 2,
)
