"""Records of the depthwise causal convolution."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

# (B, C, T, W)
SIZES = [
    (2, 19, 37, 4),
    (1, 1, 1, 1),
    (2, 33, 2, 4),
    (3, 16, 1, 2),
    (1, 5, 70, 3),
    (1, 40, 23, 9),
    (2, 7, 5, 1),
    (1, 131, 301, 4),
    (1, 2100, 3, 4),
    (9, 24, 16, 4),
    (0, 4, 5, 4),
    (2, 0, 5, 4),
    (2, 4, 0, 4),
]


def convolve(
    history: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, seq_idx: Tensor | None
) -> Tensor:
    past, tokens, width = history.shape[-1], x.shape[-1], weight.shape[-1]
    joined = torch.cat([history, x], -1)
    y = torch.zeros_like(x) if bias is None else bias[:, None].expand_as(x)
    for lag in range(width):
        tap = joined[..., past - lag : past - lag + tokens]
        if seq_idx is not None:
            earlier = seq_idx[:, (torch.arange(tokens) - lag).clamp_min(0)]
            tap = tap.where((earlier == seq_idx)[:, None], 0.0)
        y = y + weight[:, width - 1 - lag, None] * tap
    y = y * y.sigmoid() if activation else y
    return y if seq_idx is None else y.where(seq_idx[:, None] >= 0, 0.0)


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    history = x.new_zeros(*x.shape[:2], weight.shape[1] - 1) if initial_states is None else initial_states
    y = convolve(history, x, weight, bias, activation, seq_idx)
    final = torch.cat([history, x], -1)[..., x.shape[-1] :]
    if final_states_out is not None:
        final_states_out.copy_(final)
    return (y, final) if return_final_states else y


def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    tokens = x if x.dim() == 3 else x[..., None]
    y = convolve(conv_state, tokens, weight, bias, activation, None)
    conv_state.copy_(torch.cat([conv_state, tokens], -1)[..., tokens.shape[-1] :])
    return y.reshape(x.shape)


def samples(draw: Draw) -> Iterator[Arguments]:
    def call(batch: int, channels: int, tokens: int, width: int, **options: object) -> Arguments:
        return dict(x=draw.normal(batch, channels, tokens), weight=draw.normal(channels, width), **options)

    for batch, channels, tokens, width in SIZES:
        yield call(batch, channels, tokens, width, return_final_states=True)
        options = dict(bias=draw.normal(channels), initial_states=draw.normal(batch, channels, width - 1))
        yield call(batch, channels, tokens, width, **options, return_final_states=True, activation="silu")
    yield call(2, 19, 37, 4, activation="swish")
    yield call(2, 19, 2, 4, return_final_states=True, final_states_out=draw.normal(2, 19, 3))
    lengths = torch.tensor([1, 2, 0, 17, 3, 1, 46, 5, 65])
    seq_idx = torch.arange(len(lengths)).repeat_interleave(lengths).view(2, 70)
    yield call(2, 19, 70, 4, seq_idx=seq_idx)
    yield call(2, 35, 70, 6, seq_idx=seq_idx.int(), bias=draw.normal(35), activation="silu")
    yield call(2, 19, 70, 4, seq_idx=seq_idx.masked_fill(seq_idx % 3 == 1, -1), bias=draw.normal(19))


def update_samples(draw: Draw) -> Iterator[Arguments]:
    for batch, channels, tokens, width in SIZES:
        weight, bias = draw.normal(channels, width), draw.normal(channels)
        state, longer = draw.normal(batch, channels, width - 1), draw.normal(batch, channels, width + 2)
        yield dict(x=draw.normal(batch, channels, tokens), conv_state=state, weight=weight)
        yield dict(x=draw.normal(batch, channels), conv_state=longer, weight=weight, bias=bias, activation="silu")
    yield dict(x=draw.normal(2, 19, 3), conv_state=draw.normal(2, 19, 8), weight=draw.normal(19, 4), activation="swish")


def bad_filters(draw: Draw) -> dict[str, list[object]]:
    return dict(
        weight=[draw.normal(5, 4), draw.normal(6), draw.normal(6, 1, 4), draw.normal(6, 0)],
        bias=[draw.normal(5), draw.normal(6, 1)],
        activation=["relu", True],
    )


def invalid(draw: Draw) -> Iterator[Invalid]:
    valid = dict(x=draw.normal(2, 6, 9), weight=draw.normal(6, 4))
    states = [draw.normal(2, 6, 2), draw.normal(2, 6, 4), draw.normal(1, 6, 3), draw.normal(6, 3)]
    yield from spoil(
        valid,
        x=[draw.normal(6, 9)],
        seq_idx=[torch.zeros(2, 8, dtype=torch.int32), torch.zeros(9, dtype=torch.int32), torch.zeros(2, 9)],
        initial_states=states,
        **bad_filters(draw),
    )
    seq_idx = torch.zeros(2, 9, dtype=torch.int32)
    yield Invalid("seq_idx", valid | dict(seq_idx=seq_idx, initial_states=draw.normal(2, 6, 3)))
    yield Invalid("seq_idx", valid | dict(seq_idx=seq_idx, return_final_states=True))
    yield from spoil(valid, final_states_out=[draw.normal(2, 6, 3)])
    overlapping = draw.normal(1, 6, 3).expand(2, 6, 3)
    yield from spoil(valid | dict(return_final_states=True), final_states_out=[*states, overlapping])


def update_invalid(draw: Draw) -> Iterator[Invalid]:
    overlapping = draw.normal(1, 6, 3).expand(2, 6, 3)
    return spoil(
        dict(x=draw.normal(2, 6), conv_state=draw.normal(2, 6, 3), weight=draw.normal(6, 4)),
        x=[draw.normal(6), draw.normal(2, 6, 1, 1)],
        conv_state=[draw.normal(2, 6, 2), draw.normal(1, 6, 3), draw.normal(2, 5, 3), draw.normal(2, 6), overlapping],
        **bad_filters(draw),
    )


def in_both_layouts(draw: Draw, batch: int, tokens: int) -> Iterator[Benchmark]:
    def case(layout: str, x: Tensor) -> Benchmark:
        weight = draw.normal(6144, 4)
        return Benchmark(
            f"{draw.types} {f'B={batch} ' * (batch > 1)}C=6144 T={tokens} {layout}",
            dict(x=x, weight=weight, activation="silu"),
            operations=(2 * 4 + 4) * x.numel(),
            pytorch=lambda: F.silu(F.conv1d(x, weight[:, None], padding=3, groups=6144)[..., :tokens]),
        )

    yield case("by token", draw.normal(batch, tokens, 6144).mT)
    yield case("by channel", draw.normal(batch, 6144, tokens))


def update_benchmark(draw: Draw, batch: int) -> Benchmark:
    x, state, weight = draw.normal(batch, 6144, 1), draw.normal(batch, 6144, 4), draw.normal(6144, 4)

    def pytorch() -> Tensor:
        state.copy_(torch.cat([state[..., 1:], x], -1))
        return F.silu(F.conv1d(state, weight[:, None], groups=6144))

    arguments = dict(x=x, conv_state=state.clone(), weight=weight, activation="silu")
    label = f"{draw.types} {f'B={batch} ' * (batch > 1)}C=6144 T=1"
    return Benchmark(label, arguments, operations=(2 * 4 + 4) * x.numel(), pytorch=pytorch)


def benchmarks() -> Iterator[Benchmark]:
    return in_both_layouts(Draw("bf16"), 1, 1024)


def update_benchmarks() -> Iterator[Benchmark]:
    yield update_benchmark(Draw("bf16"), 1)


def gpu_benchmarks(device: torch.device) -> Iterator[Benchmark]:
    return in_both_layouts(Draw("bf16", device=device), 4, 8192)


def update_gpu_benchmarks(device: torch.device) -> Iterator[Benchmark]:
    for batch in (1, 256, 4096):
        yield update_benchmark(Draw("bf16", device=device), batch)


def taps(arguments: Arguments) -> int:
    return int(arguments["weight"].shape[-1]) + 1


def gradient_terms(arguments: Arguments, name: str) -> int:
    """The taps of the recomputed sum, then those that read an input, or all the tokens that a filter meets."""
    x = arguments["x"]
    return taps(arguments) + (x.numel() // max(x.shape[1], 1) if name in ("weight", "bias") else taps(arguments))


def cancelled(arguments: Arguments, name: str) -> float:
    """silu's slope is two terms that cancel at its minimum, where a lone output has no others to give their size."""
    if arguments["x"].numel() != 1 or arguments.get("activation") is None:
        return 0.0
    factor = torch.ones(()) if name == "bias" else arguments["x" if name == "weight" else "weight"]
    return float(factor.abs().max())


def result_types(arguments: Arguments) -> tuple[torch.dtype, ...]:
    return arguments["x"].dtype, arguments["final_states_out" if "final_states_out" in arguments else "x"].dtype


CAUSAL_CONV1D_FN = Record(
    "causal_conv1d_fn",
    "Depthwise causal convolution, with states or packed sequences",
    causal_conv1d_fn,
    samples,
    invalid,
    benchmarks,
    terms=taps,
    result_types=result_types,
    mutates=("final_states_out",),
    backward=BackwardKernel(gradient_terms, cancelled),
    gpu_benchmarks=gpu_benchmarks,
)
CAUSAL_CONV1D_UPDATE = Record(
    "causal_conv1d_update",
    "Causal convolution of new tokens, which shifts a state in place",
    causal_conv1d_update,
    update_samples,
    update_invalid,
    update_benchmarks,
    terms=taps,
    mutates=("conv_state",),
    backward=BackwardKernel(gradient_terms, cancelled),
    gpu_benchmarks=update_gpu_benchmarks,
)
