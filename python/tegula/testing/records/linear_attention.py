"""Records of the gated delta rule."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

import tegula
from tegula._operator import plain_pytorch
from tegula.testing import onnx_runtime
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil

# (B, T, H, HV, K, V): lengths on both sides of a chunk's end, and widths on both sides of a vector's.
SIZES = [
    (2, 19, 2, 4, 24, 41),
    (1, 1, 1, 1, 1, 1),
    (3, 1, 2, 6, 33, 17),
    (1, 1, 4, 4, 128, 128),
    (1, 2, 1, 1, 3, 200),
    (1, 16, 1, 3, 16, 16),
    (2, 33, 3, 3, 7, 5),
    (1, 65, 1, 1, 128, 128),
    (1, 5, 1, 2, 260, 64),
    (1, 131, 1, 2, 32, 72),
    (0, 4, 1, 2, 8, 8),
    (2, 0, 1, 2, 8, 8),
    (1, 4, 1, 2, 8, 0),
]


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **hints: object,
) -> tuple[Tensor, Tensor | None]:
    """The recurrence itself, token by token."""
    batch, tokens, heads, value_width = v.shape
    if use_qk_l2norm_in_kernel:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(heads // x.shape[2], 2) for x in (q, k))
    q = q * (k.shape[-1] ** -0.5 if scale is None else scale)
    g = v.new_zeros(batch, tokens, heads) if g is None else g
    if use_gate_in_kernel and A_log is not None:
        g = -A_log.exp() * torch.logaddexp(g if dt_bias is None else g + dt_bias, g.new_zeros(()))
    row_decay = (g[..., None] + (0 if gk is None else gk)).exp()
    column_decay = torch.ones_like(v) if gv is None else gv.exp()
    beta = torch.ones_like(v) if beta is None else beta if beta.dim() == 4 else beta[..., None]
    if use_beta_sigmoid_in_kernel:
        beta = beta.sigmoid() * (2 if allow_neg_eigval else 1)

    spans = [(b, 0, tokens) for b in range(batch)]
    if cu_seqlens is not None:
        spans = [(0, start, end) for start, end in itertools.pairwise(cu_seqlens.tolist())]
    out, final = torch.zeros_like(v), v.new_zeros(len(spans), heads, k.shape[-1], value_width)
    for n, (b, start, end) in enumerate(spans):
        state = torch.zeros_like(final[n])
        if initial_state is not None:
            state = initial_state[n].mT if state_v_first else initial_state[n]
        for t in range(start, end):
            state = state * row_decay[b, t, :, :, None] * column_decay[b, t, :, None, :]
            correction = beta[b, t] * (v[b, t] - (k[b, t, :, None] @ state)[:, 0])
            state = state + k[b, t, :, :, None] * correction[:, None]
            out[b, t] = (q[b, t, :, None] @ state)[:, 0]
        final[n] = state
    return out, (final.mT if state_v_first else final) if output_final_state else None


def call(draw: Draw, *sizes: int, **options: object) -> Arguments:
    """Unit keys and mild gates for (B, T, H, HV, K, V). Options replace or add arguments."""
    batch, tokens, key_heads, heads, key_width, value_width = sizes
    inputs = dict(
        q=draw.unit_vectors(batch, tokens, key_heads, key_width),
        k=draw.unit_vectors(batch, tokens, key_heads, key_width),
        v=draw.normal(batch, tokens, heads, value_width),
        g=draw.uniform(batch, tokens, heads, low=-0.3, high=0.0),
        beta=draw.uniform(batch, tokens, heads),
        output_final_state=True,
    )
    return inputs | options


def shared_samples(draw: Draw) -> Iterator[Arguments]:
    for sizes in SIZES:
        yield call(draw, *sizes, initial_state=draw.normal(sizes[0], *sizes[3:]))
    for tokens in (1, 21):
        sizes, gates = (2, tokens, 1, 2, 20, 18), (2, tokens, 2)
        raw = dict(q=draw.normal(2, tokens, 1, 20, scale=5.0), k=draw.normal(2, tokens, 1, 20, scale=1e-3))
        gate = dict(use_gate_in_kernel=True, A_log=draw.uniform(2, low=-3.0, high=0.0))
        sigmoid = dict(beta=draw.normal(*gates, scale=3.0), use_beta_sigmoid_in_kernel=True)
        yield call(draw, *sizes, output_final_state=False, scale=0.7)
        yield call(draw, *sizes, **raw, use_qk_l2norm_in_kernel=True)
        yield call(draw, *sizes, **sigmoid, **gate, g=draw.normal(*gates, scale=30.0))
        yield call(
            draw, *sizes, **sigmoid, **gate, g=draw.normal(*gates), dt_bias=draw.normal(2), allow_neg_eigval=True
        )
        yield call(draw, *sizes, initial_state=draw.normal(2, 2, 18, 20), state_v_first=True)
    ends = torch.tensor([0, 0, 1, 1, 18, 50, 53, 53])
    yield call(draw, 1, 53, 1, 2, 20, 18, cu_seqlens=ends, initial_state=draw.normal(7, 2, 20, 18))
    yield call(draw, 1, 53, 2, 2, 8, 33, cu_seqlens=ends.int(), state_v_first=True)
    yield call(draw, 1, 3, 1, 2, 20, 18, cu_seqlens=torch.arange(4))
    yield call(draw, 1, 0, 1, 2, 20, 18, cu_seqlens=torch.tensor([0, 0]), initial_state=draw.normal(1, 2, 20, 18))


def chunk_samples(draw: Draw) -> Iterator[Arguments]:
    yield from shared_samples(draw)
    ends = torch.tensor([0, 9, 40])
    hints = dict(chunk_size=32, cu_seqlens_cpu=ends, chunk_indices=torch.tensor([[0, 0], [1, 0]]), cp_context=None)
    yield call(draw, 1, 40, 1, 2, 20, 18, cu_seqlens=ends, **hints)


def recurrent_samples(draw: Draw) -> Iterator[Arguments]:
    yield from shared_samples(draw)
    for tokens in (1, 21):
        sizes, gates = (2, tokens, 1, 2, 20, 18), (2, tokens, 2)
        rows, columns = dict(gk=-draw.uniform(*gates, 20)), dict(gv=-draw.uniform(*gates, 18))
        state = draw.normal(2, 2, 20, 18)
        yield call(draw, *sizes, g=None, beta=None, initial_state=state)
        yield call(draw, *sizes, **rows, g=None, initial_state=state)
        yield call(draw, *sizes, **columns, initial_state=state)
        yield call(draw, *sizes, beta=draw.uniform(*gates, 18), initial_state=state)
        sigmoid = dict(beta=draw.normal(*gates, 18), use_beta_sigmoid_in_kernel=True, allow_neg_eigval=True)
        yield call(draw, *sizes, **rows, **columns, **sigmoid, initial_state=state.mT.contiguous(), state_v_first=True)


def shared_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = call(draw, 1, 9, 2, 4, 8, 6)
    bad_ends = [[0, 6, 4, 9], [1, 9], [-1, 9], [0, 8], [0, 10], [0, 2**40, 9], [[0, 9]], [0.0, 9.0]]
    yield from spoil(
        valid,
        q=[draw.normal(9, 2, 8)],
        k=[draw.normal(1, 9, 2, 7), draw.normal(1, 9, 4, 8), draw.normal(1, 8, 2, 8)],
        v=[draw.normal(1, 8, 4, 6), draw.normal(2, 9, 4, 6), draw.normal(1, 9, 3, 6), draw.normal(1, 9, 4)],
        g=[draw.normal(1, 9, 2), draw.normal(1, 9, 4, 8)],
        beta=[draw.normal(1, 8, 4), draw.normal(1, 9, 4, 5)],
        initial_state=[draw.normal(1, 4, 6, 8), draw.normal(2, 4, 8, 6), draw.normal(4, 8, 6)],
        cu_seqlens=[*map(torch.tensor, bad_ends), torch.zeros(0, dtype=torch.int64), [0, 9]],
        allow_neg_eigval=[True],
        A_log=[draw.normal(4)],
        dt_bias=[draw.normal(4)],
        head_first=[True],
    )
    yield from spoil(valid | dict(state_v_first=True), initial_state=[draw.normal(1, 4, 8, 6)])
    yield from spoil(valid | dict(cu_seqlens=torch.tensor([0, 4, 9])), initial_state=[draw.normal(1, 4, 8, 6)])
    yield from spoil(call(draw, 2, 9, 2, 4, 8, 6), cu_seqlens=[torch.tensor([0, 4, 9])])
    gated = valid | dict(use_gate_in_kernel=True, A_log=draw.normal(4))
    yield from spoil(gated, A_log=[None, draw.normal(2)], dt_bias=[draw.normal(2), draw.normal(4, 8)])


def chunk_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw)
    yield from spoil(call(draw, 1, 9, 2, 4, 8, 6), cp_context=[object()])


def recurrent_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw)
    yield from spoil(call(draw, 1, 9, 2, 4, 8, 6), gk=[draw.normal(1, 9, 4, 6)], gv=[draw.normal(1, 9, 4, 8)])


def operations(arguments: Arguments) -> int:
    """Each token multiplies the state by a key and by a query, and adds an outer product to it."""
    return int(6 * arguments["v"].numel() * arguments["k"].shape[-1])


def chunk_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, tokens: int, heads: int) -> Benchmark:
        arguments = call(Draw(types), 1, tokens, heads, heads, 128, 128)

        def pytorch() -> object:
            with plain_pytorch():
                return tegula.chunk_gated_delta_rule(**arguments)

        label = f"{types} T={tokens} H={heads}"
        return Benchmark(label, arguments, operations(arguments), pytorch, onnx_runtime.delta_rule_peers(arguments))

    yield case("fp32", 2048, 16)
    yield case("bf16", 2048, 16)
    yield case("bf16", 16384, 1)


def recurrent_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, batch: int) -> Benchmark:
        state = Draw().normal(batch, 16, 128, 128)
        arguments = call(Draw(types), batch, 1, 16, 16, 128, 128, initial_state=state)

        def pytorch() -> object:
            q, k, v, g, beta = (arguments[name].float().transpose(1, 2) for name in ("q", "k", "v", "g", "beta"))
            decayed = state * g[..., None].exp()
            final = decayed.addcmul_(k.mT, beta[..., None] * (v - k @ decayed))
            return (q * 128**-0.5 @ final).transpose(1, 2).to(arguments["v"].dtype), final

        label = f"{types} B={batch} T=1 H=16"
        return Benchmark(label, arguments, operations(arguments), pytorch, onnx_runtime.delta_rule_peers(arguments))

    yield case("fp32", 1)
    yield case("bf16", 8)


def terms(arguments: Arguments) -> int:
    """An output sums over the key's width, in a state that sums over the tokens."""
    _, tokens, _, key_width = arguments["k"].shape
    return int(key_width + tokens)


CHUNK_GATED_DELTA_RULE = Record(
    "chunk_gated_delta_rule",
    "Gated delta rule over a prompt",
    gated_delta_rule,
    chunk_samples,
    chunk_invalid,
    chunk_benchmarks,
    terms=terms,
    result_types=lambda call: (call["q"].dtype, torch.float32),
)
FUSED_RECURRENT_GATED_DELTA_RULE = Record(
    "fused_recurrent_gated_delta_rule",
    "Gated delta rule for new tokens, with gates per channel too",
    gated_delta_rule,
    recurrent_samples,
    recurrent_invalid,
    recurrent_benchmarks,
    terms=terms,
    result_types=lambda call: (call["v"].dtype, torch.float32),
)
