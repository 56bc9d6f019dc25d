"""Records of the gated delta rule and of KDA."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tegula
from tegula._operator import plain_pytorch
from tegula.testing import flash_linear_attention, onnx_runtime
from tegula.testing.inputs import Arguments, Draw, in_float64
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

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
    lower_bound: float | None = None,
    return_intermediate_states: bool = False,
    chunk_size: int = 64,
    **hints: object,
) -> tuple[Tensor | None, ...]:
    """The recurrence itself, token by token. KDA's g has a gate for each row of the state."""
    batch, tokens, heads, value_width = v.shape
    if use_qk_l2norm_in_kernel:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(heads // x.shape[2], 2) for x in (q, k))
    q = q * (k.shape[-1] ** -0.5 if scale is None else scale)
    g = v.new_zeros(batch, tokens, heads) if g is None else g
    g = g if g.dim() == 4 else g[..., None]
    if use_gate_in_kernel:
        g = g if dt_bias is None else g + dt_bias.reshape(g.shape[2:])
        rate = 1 if A_log is None else A_log[:, None].exp()
        g = -rate * torch.logaddexp(g, g.new_zeros(())) if lower_bound is None else lower_bound * (rate * g).sigmoid()
    row_decay = (g + (0 if gk is None else gk)).exp()
    column_decay = torch.ones_like(v) if gv is None else gv.exp()
    beta = torch.ones_like(v) if beta is None else beta if beta.dim() == 4 else beta[..., None]
    if use_beta_sigmoid_in_kernel:
        beta = beta.sigmoid() * (2 if allow_neg_eigval else 1)

    spans = [(b, 0, tokens) for b in range(batch)]
    if cu_seqlens is not None:
        spans = [(0, start, end) for start, end in itertools.pairwise(cu_seqlens.tolist())]
    out, final = torch.zeros_like(v), v.new_zeros(len(spans), heads, k.shape[-1], value_width)
    incoming = []
    for n, (b, start, end) in enumerate(spans):
        state = torch.zeros_like(final[n])
        if initial_state is not None:
            state = initial_state[n].mT if state_v_first else initial_state[n]
        for t in range(start, end):
            if (t - start) % chunk_size == 0:
                incoming.append(state.mT if state_v_first else state)
            state = state * row_decay[b, t, :, :, None] * column_decay[b, t, :, None, :]
            correction = beta[b, t] * (v[b, t] - (k[b, t, :, None] @ state)[:, 0])
            state = state + k[b, t, :, :, None] * correction[:, None]
            out[b, t] = (q[b, t, :, None] @ state)[:, 0]
        final[n] = state
    results = (out, (final.mT if state_v_first else final) if output_final_state else None)
    return (*results, torch.stack(incoming).unflatten(0, (batch, -1))) if return_intermediate_states else results


def call(draw: Draw, *sizes: int, kda: Any = False, **options: object) -> Arguments:
    """Unit keys and mild gates for (B, T, H, HV, K, V). Options replace or add arguments."""
    batch, tokens, key_heads, heads, key_width, value_width = sizes
    inputs = dict(
        q=draw.unit_vectors(batch, tokens, key_heads, key_width),
        k=draw.unit_vectors(batch, tokens, key_heads, key_width),
        v=draw.normal(batch, tokens, heads, value_width),
        g=draw.uniform(batch, tokens, heads, *[key_width] * kda, low=-0.3, high=0.0),
        beta=draw.uniform(batch, tokens, heads),
        output_final_state=True,
    )
    return inputs | options


def shared_samples(draw: Draw, kda: bool = False) -> Iterator[Arguments]:
    rule, channels = functools.partial(call, draw, kda=kda), [20] * kda
    for sizes in SIZES:
        yield rule(*sizes, initial_state=draw.normal(sizes[0], *sizes[3:]))
    for tokens in (1, 21):
        sizes, gates = (2, tokens, 1, 2, 20, 18), (2, tokens, 2)
        raw = dict(q=draw.normal(2, tokens, 1, 20, scale=5.0), k=draw.normal(2, tokens, 1, 20, scale=1e-3))
        gate = dict(use_gate_in_kernel=True, A_log=draw.uniform(2, low=-3.0, high=0.0))
        sigmoid = dict(beta=draw.normal(*gates, scale=3.0), use_beta_sigmoid_in_kernel=True)
        yield rule(*sizes, output_final_state=False, scale=0.7)
        yield rule(*sizes, **raw, use_qk_l2norm_in_kernel=True)
        yield rule(*sizes, **sigmoid, **gate, g=draw.normal(*gates, *channels, scale=30.0))
        yield rule(
            *sizes,
            **sigmoid,
            **gate,
            g=draw.normal(*gates, *channels),
            dt_bias=draw.normal(40 if kda else 2),
            allow_neg_eigval=True,
        )
        yield rule(*sizes, initial_state=draw.normal(2, 2, 18, 20), state_v_first=True)
    ends = torch.tensor([0, 0, 1, 1, 18, 50, 53, 53])
    yield rule(1, 53, 1, 2, 20, 18, cu_seqlens=ends, initial_state=draw.normal(7, 2, 20, 18))
    yield rule(1, 53, 2, 2, 8, 33, cu_seqlens=ends.int(), state_v_first=True)
    yield rule(1, 3, 1, 2, 20, 18, cu_seqlens=torch.arange(4))
    yield rule(1, 0, 1, 2, 20, 18, cu_seqlens=torch.tensor([0, 0]), initial_state=draw.normal(1, 2, 20, 18))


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


def kda_samples(draw: Draw) -> Iterator[Arguments]:
    yield from shared_samples(draw, kda=True)
    for tokens in (1, 21):
        rule, gates = functools.partial(call, draw, 2, tokens, 1, 2, 20, 18, kda=True), (2, tokens, 2, 20)
        bounded = dict(g=draw.normal(*gates, scale=4.0), use_gate_in_kernel=True, lower_bound=-5.0)
        yield rule(**bounded, initial_state=draw.normal(2, 2, 20, 18))
        yield rule(**bounded, A_log=draw.normal(2), dt_bias=draw.normal(40))
        yield rule(g=draw.cast(-draw.uniform(*gates).float() * torch.tensor([0.1, 100]).repeat(10)))


def chunk_kda_samples(draw: Draw) -> Iterator[Arguments]:
    yield from kda_samples(draw)
    rule = functools.partial(call, draw, 2, 21, 1, 2, 20, 18, kda=True)
    yield rule(return_intermediate_states=True, chunk_size=8, initial_state=draw.normal(2, 2, 20, 18))
    yield rule(safe_gate=True, lower_bound=-1.0, disable_recompute=True, chunk_size=32, cp_context=None)


def recurrent_kda_samples(draw: Draw) -> Iterator[Arguments]:
    yield from kda_samples(draw)
    yield call(draw, 2, 21, 1, 2, 20, 18, kda=True, beta=draw.uniform(2, 21, 2, 18))


def shared_invalid(draw: Draw, kda: bool = False) -> Iterator[Invalid]:
    valid = call(draw, 1, 9, 2, 4, 8, 6, kda=kda)
    bad_ends = [[0, 6, 4, 9], [1, 9], [-1, 9], [0, 8], [0, 10], [0, 2**40, 9], [[0, 9]], [0.0, 9.0]]
    yield from spoil(
        valid,
        q=[draw.normal(9, 2, 8)],
        k=[draw.normal(1, 9, 2, 7), draw.normal(1, 9, 4, 8), draw.normal(1, 8, 2, 8)],
        v=[draw.normal(1, 8, 4, 6), draw.normal(2, 9, 4, 6), draw.normal(1, 9, 3, 6), draw.normal(1, 9, 4)],
        g=[draw.normal(1, 9, 2), draw.normal(1, 9, 4, 6), draw.normal(1, 9, 4, *[8] * (not kda))],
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
    yield from spoil(call(draw, 2, 9, 2, 4, 8, 6, kda=kda), cu_seqlens=[torch.tensor([0, 4, 9])])
    gated = valid | dict(use_gate_in_kernel=True, A_log=draw.normal(4))
    yield from spoil(gated, A_log=[None, draw.normal(2)], dt_bias=[draw.normal(2), draw.normal(4, 8)])


def chunk_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw)
    yield from spoil(call(draw, 1, 9, 2, 4, 8, 6), cp_context=[object()])


def recurrent_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw)
    yield from spoil(call(draw, 1, 9, 2, 4, 8, 6), gk=[draw.normal(1, 9, 4, 6)], gv=[draw.normal(1, 9, 4, 8)])


def kda_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw, kda=True)
    valid = call(draw, 1, 9, 2, 4, 8, 6, kda=True)
    yield from spoil(valid, g=[None], beta=[None])
    bounded = valid | dict(use_gate_in_kernel=True, lower_bound=-5)
    yield from spoil(bounded, lower_bound=[0.0, 5.0, -torch.inf, torch.nan, "-5"], dt_bias=[draw.normal(4)])


def chunk_kda_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from kda_invalid(draw)
    valid = call(draw, 1, 9, 2, 4, 8, 6, kda=True)
    yield from spoil(valid, cp_context=[object()], beta=[draw.normal(1, 9, 4, 6)])
    yield from spoil(valid | dict(use_gate_in_kernel=True, A_log=draw.normal(4), safe_gate=True), lower_bound=[None])
    yield from spoil(
        valid | dict(return_intermediate_states=True),
        chunk_size=[0, 2.5],
        g=[draw.normal(1, 10, 4, 8)],
        cu_seqlens=[torch.tensor([0, 8])],
        initial_state=[draw.normal(2, 4, 8, 6)],
    )


def operations(arguments: Arguments) -> int:
    """Each token multiplies the state by a key and by a query, and adds an outer product to it."""
    return int(6 * arguments["v"].numel() * arguments["k"].shape[-1])


def other_peers(name: str, arguments: Arguments) -> dict[str, Callable[[], Any]]:
    if arguments["v"].is_cuda:
        return flash_linear_attention.peers(name, arguments)
    return onnx_runtime.delta_rule_peers(arguments)


def chunk_benchmark(label: str, arguments: Arguments) -> Benchmark:
    function = tegula.chunk_kda if arguments["g"].dim() == 4 else tegula.chunk_gated_delta_rule

    def pytorch() -> object:
        with plain_pytorch():
            return function(**arguments)

    return Benchmark(label, arguments, operations(arguments), pytorch, other_peers(function.__name__, arguments))


def recurrent_benchmark(draw: Draw, batch: int, kda: bool) -> Benchmark:
    state = Draw(device=draw.device).normal(batch, 16, 128, 128)
    arguments = call(draw, batch, 1, 16, 16, 128, 128, kda=kda, initial_state=state)

    def pytorch() -> object:
        q, k, v, g, beta = (arguments[name].float().transpose(1, 2) for name in ("q", "k", "v", "g", "beta"))
        decayed = state * g.reshape(batch, 16, -1, 1).exp()
        add_product = decayed.addcmul if decayed.requires_grad else decayed.addcmul_
        final = add_product(k.mT, beta[..., None] * (v - k @ decayed))
        return (q * 128**-0.5 @ final).transpose(1, 2).to(arguments["v"].dtype), final

    peers = other_peers("fused_recurrent_kda" if kda else "fused_recurrent_gated_delta_rule", arguments)
    return Benchmark(f"{draw.types} B={batch} T=1 H=16", arguments, operations(arguments), pytorch, peers)


def chunk_benchmarks(kda: bool = False) -> Iterator[Benchmark]:
    for types, tokens, heads in [("fp32", 2048, 16), ("bf16", 2048, 16), ("bf16", 16384, 1)]:
        arguments = call(Draw(types), 1, tokens, heads, heads, 128, 128, kda=kda)
        yield chunk_benchmark(f"{types} T={tokens} H={heads}", arguments)


def recurrent_benchmarks(kda: bool = False) -> Iterator[Benchmark]:
    yield recurrent_benchmark(Draw("fp32"), 1, kda)
    yield recurrent_benchmark(Draw("bf16"), 8, kda)


def chunk_gpu_benchmarks(device: torch.device, kda: bool = False) -> Iterator[Benchmark]:
    for types, batch in [("bf16", 8)] if kda else [("bf16", 8), ("fp16", 8), ("bf16", 1)]:
        # Models compute their gates in fp32.
        g = Draw(seed=1, device=device).uniform(batch, 8192, 16, *[128] * kda, low=-0.3, high=0.0)
        arguments = call(Draw(types, device=device), batch, 8192, 16, 16, 128, 128, g=g)
        yield chunk_benchmark(f"{types} B={batch} T=8192 H=16", arguments)


def recurrent_gpu_benchmarks(device: torch.device, kda: bool = False) -> Iterator[Benchmark]:
    for batch in (1, 256):
        yield recurrent_benchmark(Draw("bf16", device=device), batch, kda)


def terms(arguments: Arguments) -> int:
    """An output sums over the key's width, in a state that sums over the tokens."""
    _, tokens, _, key_width = arguments["k"].shape
    return int(key_width + tokens)


def gradient_terms(arguments: Arguments, name: str) -> int:
    """A gradient meets a state and its gradient, each a sum over the tokens, along rows, columns or both."""
    _, tokens, key_heads, key_width = arguments["k"].shape
    group = arguments["v"].shape[2] // key_heads if name in ("q", "k") else 1
    return int(group * (2 * tokens + key_width + arguments["v"].shape[3]))


def cancelled(arguments: Arguments, name: str) -> Tensor | float:
    """The gate's parameters get sums over all tokens, of terms of either sign. Neighbours share most of what they are
    made of, so their errors add up, and do not cancel as the terms do."""
    if name not in ("A_log", "dt_bias"):
        return 0.0
    exact = in_float64(arguments)
    g = exact["g"].detach().requires_grad_()
    with torch.enable_grad():
        out = gated_delta_rule(**exact | {"g": g})[0]
    assert out is not None
    (terms,) = torch.autograd.grad(out, g, Draw().normal(*out.shape).double())
    if name == "dt_bias":
        return torch.sum(terms.abs(), (0, 1)).flatten()
    x = g.detach() + (exact["dt_bias"].reshape(g.shape[2:]) if "dt_bias" in exact else 0)
    by_a_log: Tensor = terms * (x if "lower_bound" in exact else F.softplus(x) / x.sigmoid())
    return by_a_log.abs().transpose(0, 2).flatten(1).sum(1)


def differs_by_column(arguments: Arguments) -> bool:
    return arguments.get("gv") is not None or (arguments["beta"] is not None and arguments["beta"].dim() == 4)


BACKWARD = BackwardKernel(gradient_terms, cancelled, declines=differs_by_column)
CHUNK_GATED_DELTA_RULE = Record(
    "chunk_gated_delta_rule",
    "Gated delta rule over a prompt",
    gated_delta_rule,
    chunk_samples,
    chunk_invalid,
    chunk_benchmarks,
    terms=terms,
    backward=BACKWARD,
    result_types=lambda call: (call["q"].dtype, torch.float32),
    gpu_benchmarks=chunk_gpu_benchmarks,
)
FUSED_RECURRENT_GATED_DELTA_RULE = Record(
    "fused_recurrent_gated_delta_rule",
    "Gated delta rule for new tokens, with gates per channel too",
    gated_delta_rule,
    recurrent_samples,
    recurrent_invalid,
    recurrent_benchmarks,
    terms=terms,
    backward=BACKWARD,
    result_types=lambda call: (call["v"].dtype, torch.float32),
    gpu_benchmarks=recurrent_gpu_benchmarks,
)
CHUNK_KDA = Record(
    "chunk_kda",
    "Kimi delta attention over a prompt: the rule with a gate for each key channel",
    gated_delta_rule,
    chunk_kda_samples,
    chunk_kda_invalid,
    functools.partial(chunk_benchmarks, kda=True),
    terms=terms,
    backward=BACKWARD,
    result_types=lambda call: (call["q"].dtype, torch.float32, call["k"].dtype),
    gpu_benchmarks=functools.partial(chunk_gpu_benchmarks, kda=True),
)
FUSED_RECURRENT_KDA = Record(
    "fused_recurrent_kda",
    "Kimi delta attention for new tokens",
    gated_delta_rule,
    recurrent_kda_samples,
    kda_invalid,
    functools.partial(recurrent_benchmarks, kda=True),
    terms=terms,
    backward=BACKWARD,
    result_types=lambda call: (call["v"].dtype, torch.float32),
    gpu_benchmarks=functools.partial(recurrent_gpu_benchmarks, kda=True),
)
