"""Records of the delta rules' separate stages, in the layouts of pto-kernels."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tegula._operator import plain_pytorch
from tegula.compat import pto_kernels
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil

# KDA's names for what GDN's stages take.
ALIASES = {"G_cs": "G", "INV": "A", "V_corr": "V", "Mask": "Msk"}


def chunks_of(bounds: list[int], length: int) -> list[list[slice]]:
    """The chunks of each sequence."""
    ranges = (range(begin, end, length) for begin, end in itertools.pairwise(bounds))
    return [[slice(at, min(at + length, each.stop)) for at in each] for each in ranges]


class Reference:
    """The stages, chunk by chunk and pair by pair. Its tensors are [H, T, D], with D = 1 for a scalar."""

    def __init__(self, kda: bool, arguments: Arguments) -> None:
        self.given: Arguments
        self.given = given = {ALIASES.get(name, name): value for name, value in arguments.items()}
        self.kda = kda
        matrix = given.get("Msk", given.get("A"))
        self.length = given.get("chunk_size", 128) if matrix is None else matrix.shape[-1]
        bounds = [index * given["seq_len"] for index in range(given["batch_size"] + 1)]
        if "cu_seqlens" in given and given["cu_seqlens"].numel() > 1:
            bounds = given["cu_seqlens"].tolist()
        self.sequences = chunks_of(bounds, self.length)
        self.chunks = list(itertools.chain(*self.sequences))

    def __getitem__(self, name: str) -> Tensor:
        x: Tensor = self.given[name]
        if name in ("G", "Beta"):
            return x if x.dim() == 3 else x[..., None]
        x = x if self.kda and name in ("Q", "K") else x.transpose(0, 1)
        return x.repeat_interleave(len(self.given["G"]) // max(len(x), 1), 0)

    def by_chunk(self, width: int, function: Callable[[int, slice], Tensor]) -> Tensor:
        empty = self["G"].new_zeros(len(self["G"]), 0, width)
        return torch.cat([empty, *itertools.starmap(function, enumerate(self.chunks))], 1).transpose(0, 1)

    def pairs(self, readers: Tensor, rows: slice, limit_ahead: bool) -> Tensor:
        size, sums = rows.stop - rows.start, self["G"][:, rows]
        mask: Tensor = self.given.get("Msk", sums.new_ones(size, size).tril(-1))[:size, :size]
        exponents = (sums[:, :, None] - sums[:, None]).masked_fill(mask[..., None] == 0, -torch.inf)
        if limit_ahead:
            ahead = torch.ones(size, size, dtype=torch.bool).triu(1)[..., None]
            exponents = torch.where(ahead, exponents.clamp_max(0), exponents)
        return (readers[:, rows, None] * self["K"][:, None, rows] * exponents.exp()).sum(-1) * mask

    def cumsum(self) -> Tensor:
        gates = self.given["g"]
        return torch.cat([gates[:0], *(gates[rows].cumsum(0) for rows in self.chunks)])

    def scores(self) -> Tensor:
        def chunk(_: int, rows: slice) -> Tensor:
            scores = self.pairs(self["K"] * self["Beta"], rows, limit_ahead=False)
            return torch.nn.functional.pad(scores, (0, self.length - scores.shape[2]))

        return self.by_chunk(self.length, chunk)

    def wy(self) -> list[Tensor]:
        def weighed(x: Tensor) -> Tensor:
            return self.by_chunk(x.shape[2], lambda _, rows: self["A"][:, rows, : rows.stop - rows.start] @ x[:, rows])

        w, u = weighed(self["Beta"] * self["G"].exp() * self["K"]), weighed(self["Beta"] * self["V"])
        return [u, w] if self.kda else [w, u]

    def states(self) -> list[Tensor]:
        k, w, u, sums = (self[name] for name in "KWUG")
        initial = self.given.get("initial_state", u.new_zeros(len(self.sequences), len(u), k.shape[2], u.shape[2]))
        received, corrected, final = [initial[:0]], [u[:, :0]], [initial[:0]]
        for state, chunks in zip(initial, self.sequences, strict=True):
            for rows in chunks:
                received.append(state[None])
                corrected.append(u[:, rows] - w[:, rows] @ state)
                last = sums[:, rows.stop - 1, None]
                state = last.mT.exp() * state + (k[:, rows] * (last - sums[:, rows]).exp()).mT @ corrected[-1]
            final.append(state[None])
        results = [torch.cat(received), torch.cat(corrected, 1).transpose(0, 1), torch.cat(final)]
        return results if self.given.get("output_final_state", not self.kda) else results[:2]

    def output(self) -> Tensor:
        q, v = self["Q"], self["V"]
        states: Tensor = self.given["S"].reshape(len(self.chunks), len(v), q.shape[2], v.shape[2])

        def chunk(index: int, rows: slice) -> Tensor:
            return (q * self["G"].exp())[:, rows] @ states[index] + self.pairs(q, rows, limit_ahead=True) @ v[:, rows]

        return self.by_chunk(v.shape[2], chunk)


@dataclass(frozen=True)
class Problem:
    """Sizes from which a call of any stage is drawn."""

    lengths: tuple[int, ...]
    """Of the sequences, which are packed unless all are alike."""
    key_heads: int
    heads: int
    key_width: int
    value_width: int
    chunk: int
    strongest_gate: float = 0.3
    dense: bool = False
    """Whether masks and A fill their squares with any numbers."""
    with_states: bool = False

    def tensors(self, draw: Draw, kda: bool, wanted: set[str]) -> Arguments:
        tokens, heads, chunk = sum(self.lengths), self.heads, self.chunk
        chunks = list(itertools.chain(*chunks_of([0, *itertools.accumulate(self.lengths)], chunk)))
        gate_shape = (tokens, heads, self.key_width) if kda else (tokens, heads)
        key_shape = (self.key_heads, tokens) if kda else (tokens, self.key_heads)
        state_shape = (heads, self.key_width, self.value_width)

        def gate_sums() -> Tensor:
            gates = draw.uniform(*gate_shape, low=-self.strongest_gate, high=0.0).float()
            return torch.cat([gates[:0], *(gates[rows].cumsum(0) for rows in chunks)]).transpose(0, 1).contiguous()

        def inverse() -> Tensor:
            matrices = draw.normal(tokens, heads, chunk, scale=chunk**-0.5)
            for rows in [] if self.dense else chunks:
                matrices[rows].transpose(0, 1).tril_()
            return matrices

        causal = torch.ones(chunk, chunk).tril(0 if "Q" in wanted else -1)
        makers: dict[str, Callable[[], Tensor]] = dict(
            g=lambda: draw.normal(*gate_shape),
            Q=lambda: draw.unit_vectors(*key_shape, self.key_width),
            K=lambda: draw.unit_vectors(*key_shape, self.key_width),
            V=lambda: draw.normal(tokens, heads, self.value_width),
            W=lambda: draw.normal(tokens, heads, self.key_width, scale=chunk**-0.5 / 2),
            U=lambda: draw.normal(tokens, heads, self.value_width),
            Beta=lambda: draw.uniform(heads, tokens, high=2.0),
            G=lambda: draw.cast(gate_sums()),
            A=inverse,
            Msk=lambda: draw.normal(chunk, chunk).relu() if self.dense else draw.cast(causal),
            S=lambda: draw.normal(len(chunks), *state_shape).flatten(0, 0 if kda else 1),
        )
        options: Arguments = dict(total_chunks=len(chunks)) | ({} if chunk == 128 else dict(chunk_size=chunk))
        if self.with_states:
            options["output_final_state"] = True
            makers["initial_state"] = lambda: draw.normal(len(self.lengths), *state_shape)
        return {name: make() for name, make in makers.items() if name in wanted} | options

    def call(self, draw: Draw, name: str) -> Arguments:
        names = {ALIASES.get(each, each): each for each in inspect.signature(getattr(pto_kernels, name)).parameters}
        arguments = self.tensors(draw, "kda" in name, set(names))
        arguments |= dict(batch_size=len(self.lengths), seq_len=max(self.lengths, default=0))
        if len(set(self.lengths)) > 1:
            arguments |= dict(seq_len=0, cu_seqlens=torch.tensor([0, *itertools.accumulate(self.lengths)]).int())
        return {names[each]: value for each, value in arguments.items() if each in names}


# Lengths on both sides of a chunk's end and of a block's within it, and widths on both sides of a vector's.
PROBLEMS = [
    Problem((21, 21), 2, 4, 24, 41, 18, dense=True),
    Problem((1,), 1, 1, 1, 1, 1),
    Problem((131,), 1, 1, 16, 80, 128),
    Problem((0, 1, 0, 17, 51, 0), 1, 3, 33, 17, 35, with_states=True),
    Problem((9,), 1, 4, 270, 3, 4),
    Problem((), 1, 2, 8, 8, 16),
    Problem((0, 0), 1, 2, 8, 8, 16, with_states=True),
    Problem((4,), 0, 0, 8, 8, 16),
    Problem((4,), 1, 2, 0, 8, 16),
    Problem((4,), 1, 2, 8, 0, 16),
]
STRONG_GATES = Problem((70,), 1, 2, 7, 5, 64, strongest_gate=60.0)
# Upstream's sizes, at the length of the fused rule's benchmarks.
BENCHMARK = Problem((2048,), 16, 16, 128, 128, 128, strongest_gate=1.0)


def invalid_calls(draw: Draw, name: str) -> Iterator[Invalid]:
    problem = Problem((5, 5), 2, 4, 8, 6, 4, with_states=True)
    valid, packed = problem.call(draw, name), replace(problem, lengths=(1, 3, 6)).call(draw, name)
    first, *others = (name for name, x in valid.items() if isinstance(x, Tensor))
    yield from spoil(valid, **{name: [valid[name][0], valid[name][None]] for name in (first, *others)})
    for other in others:
        x = valid[other]
        # The axis of the tokens, or else one that another tensor has too.
        axis = x.shape.index(10) if 10 in x.shape else -1
        yield from spoil(valid, **{other: [x.narrow(axis, 0, x.shape[axis] - 1)]})
    if others:
        with_heads = next(other for other in others if other != "K")
        yield from spoil(valid, **{with_heads: [valid[with_heads].narrow(valid[with_heads].shape.index(4), 0, 3)]})

    bad_ends = [[0, 6, 4, 10], [1, 2, 3, 10], [0, 1, 4, 9], [0, 1, 2**40, 10], [[0, 1, 4, 10]], [0.0, 1.0, 4.0, 10.0]]
    yield from spoil(valid, batch_size=[0, -2, 3, None], seq_len=[0, 10, -5, None])
    yield from spoil(packed, batch_size=[2, 4], cu_seqlens=[*map(torch.tensor, bad_ends), torch.zeros(0).int(), [0]])
    for call in (valid, packed):
        optional: dict[str, list[Any]] = dict(chunk_size=[0, -1], total_chunks=[3, 5, -1, 2**40, None])
        for square in ("Msk", "Mask", "A", "INV"):
            optional[square] = [torch.ones(0, 0) if square[0] == "M" else torch.ones(10, 4, 0)]
        if name == "pto_gdn_chunk_o":
            optional["S"] = [call["S"][1:], call["S"][4:]]
        yield from spoil(call, **{each: values for each, values in optional.items() if each in call})


def terms(arguments: Arguments) -> int:
    """Sums run over the tokens, and then over a key's channels."""
    first = next(iter(arguments.values()))
    return int(max(first.shape[:2]) + first.shape[-1])


def stage_record(name: str, summary: str, method: Callable[[Reference], Any], operations: int) -> Record:
    """`operations` is for one token and head of the benchmark."""

    def reference(**arguments: Any) -> Any:
        return method(Reference("kda" in name, arguments))

    def samples(draw: Draw) -> Iterator[Arguments]:
        yield from (problem.call(draw, name) for problem in PROBLEMS)
        # There, a broadcast mask would show decays above the diagonal that are truly infinite.
        if name != "pto_gdn_scaled_dot_kkt":
            yield STRONG_GATES.call(draw, name)
        yield PROBLEMS[1].call(draw, name) | dict(cu_seqlens=torch.tensor([7]))

    def benchmarks() -> Iterator[Benchmark]:
        arguments = BENCHMARK.call(Draw("fp16"), name)
        arguments |= {each: x.float() for each, x in arguments.items() if ALIASES.get(each, each) in ("G", "Msk")}

        def pytorch() -> Any:
            if method is Reference.cumsum:
                return arguments["g"].unflatten(0, (-1, 128)).cumsum(1, dtype=torch.float32).flatten(0, 1)
            with plain_pytorch():
                return getattr(pto_kernels, name)(**arguments)

        yield Benchmark("fp16 T=2048 H=16", arguments, 2048 * 16 * operations, pytorch)

    return Record(
        f"compat.pto_kernels.{name}",
        summary,
        reference,
        samples,
        lambda draw: invalid_calls(draw, name),
        benchmarks,
        terms=terms,
        result_types=(lambda _: (torch.float32,)) if method is Reference.cumsum else None,
    )


# The operations of a row's product with a 128 x 128 triangle. A square takes twice as many.
TRIANGLE = 128 * 128

GDN_CUMSUM = stage_record("pto_gdn_chunk_cumsum", "GDN 1: running sums of the gates in each chunk", Reference.cumsum, 1)
GDN_SCORES = stage_record("pto_gdn_scaled_dot_kkt", "GDN 2: L, the keys' decayed products", Reference.scores, TRIANGLE)
GDN_WY = stage_record("pto_gdn_wy_fast", "GDN 3: W and U, from the inverse of I + L", Reference.wy, 2 * TRIANGLE)
GDN_STATES = stage_record("pto_chunk_h", "GDN 4: each chunk's state and new values", Reference.states, 4 * TRIANGLE)
GDN_OUTPUT = stage_record("pto_gdn_chunk_o", "GDN 5: the output", Reference.output, 4 * TRIANGLE)

KDA_CUMSUM = stage_record("pto_kda_gate_cumsum", "KDA 1: running sums of the channels' gates", Reference.cumsum, 128)
KDA_SCORES = stage_record("pto_kda_kkt", "KDA 2: L, the keys' decayed products", Reference.scores, TRIANGLE)
KDA_WY = stage_record("pto_kda_wy", "KDA 3: U and W, from the inverse of I + L", Reference.wy, 2 * TRIANGLE)
KDA_STATES = stage_record("pto_kda_chunk_h", "KDA 4: each chunk's state and new values", Reference.states, 4 * TRIANGLE)
KDA_OUTPUT = stage_record("pto_kda_chunk_o", "KDA 5: the output", Reference.output, 4 * TRIANGLE)
