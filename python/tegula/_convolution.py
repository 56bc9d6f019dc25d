"""The depthwise causal convolution, with the signatures of the causal-conv1d package."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._activation import activate
from tegula._autograd import Backward
from tegula._cuda import CudaKernel
from tegula._operator import check_float_type, native, refuse


def _convolve(
    history: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, activation: str | None
) -> tuple[Tensor, Tensor]:
    """Returns the output, and the history after x. The history holds W - 1 tokens."""
    tokens, width = x.shape[2], weight.shape[1]
    joined = torch.cat([history.float(), x.float()], 2)
    out = torch.zeros_like(x, dtype=torch.float32)
    for age in range(width):
        tap = joined.narrow(2, history.shape[2] - age, tokens)
        if seq_idx is not None:
            same = F.pad(seq_idx, (age, 0), value=-1)[:, :tokens] == seq_idx
            tap = torch.where(same[:, None], tap, 0.0)
        out = out + tap * weight[:, width - 1 - age, None].float()
    out = activate(out if bias is None else out + bias[:, None].float(), activation)
    if seq_idx is not None:
        out = torch.where(seq_idx[:, None] < 0, 0.0, out)
    return out.to(x.dtype), joined[:, :, tokens:]


def _output_like(x: Tensor, *_: object) -> Tensor:
    if x.dim() == 3 and x.stride(1) < x.stride(2):
        return x.new_empty(x.shape[0], x.shape[2], x.shape[1]).mT
    return x.new_empty(x.shape)


def _fake_with_states(x: Tensor, weight: Tensor, *options: object) -> tuple[Tensor, Tensor]:
    return _output_like(x), x.new_empty(x.shape[0] if options[-1] else 0, x.shape[1], weight.shape[1] - 1)


_BACKWARD = Backward(
    "causal_conv1d_backward",
    ("x", "weight", "bias", "initial_states"),
    layouts={"x": _output_like},
)


@native("causal_conv1d_fn", fake=_fake_with_states, backward=_BACKWARD, cuda=CudaKernel())
def _causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    activation: str | None,
    return_final_states: bool,
) -> tuple[Tensor, Tensor]:
    history = x.new_zeros(*x.shape[:2], weight.shape[1] - 1) if initial_states is None else initial_states
    out, history = _convolve(history, x, weight, bias, seq_idx, activation)
    return out, history.to(x.dtype, copy=True)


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
    """Convolves each channel of x [B, C, T] with its row of weight [C, W], looking only backwards.

    Args:
        bias: [C].
        seq_idx: [B, T] integers. A token sees only tokens with its own number; a negative one marks padding, whose
            output is 0. It cannot be combined with states.
        initial_states: [B, C, W - 1], the tokens before x. Zeros by default.
        return_final_states: Also returns the last W - 1 tokens, from which a later call can go on.
        final_states_out: Receives those tokens, and is returned in place of a new tensor.
        activation: None, "silu" or its other name, "swish".

    The result is shaped like x, and is channels-last if x is.
    """
    if final_states_out is not None and not return_final_states:
        refuse("causal_conv1d_fn", "final_states_out", "None unless return_final_states is set", "a tensor")
    out, states = _causal_conv1d(x, weight, bias, seq_idx, initial_states, activation, return_final_states)
    if final_states_out is not None:
        _check_receives(final_states_out, states)
        states = final_states_out.copy_(states)
    return (out, states) if return_final_states else out


def _check_receives(final_states_out: Tensor, states: Tensor) -> None:
    if not isinstance(final_states_out, Tensor):
        refuse("causal_conv1d_fn", "final_states_out", "a tensor", type(final_states_out).__name__)
    check_float_type("causal_conv1d_fn", "final_states_out", final_states_out.dtype)
    if final_states_out.layout != torch.strided:
        refuse("causal_conv1d_fn", "final_states_out", "dense", final_states_out.layout)
    if any(stride == 0 and size > 1 for size, stride in zip(states.shape, final_states_out.stride(), strict=False)):
        refuse("causal_conv1d_fn", "final_states_out", "free of elements that share memory", "an expanded view")
    if final_states_out.shape != states.shape:
        refuse("causal_conv1d_fn", "final_states_out", f"of shape {list(states.shape)}", list(final_states_out.shape))
    if final_states_out.device != states.device:
        refuse("causal_conv1d_fn", "final_states_out", f"on {states.device}", final_states_out.device)


@native("causal_conv1d_update", fake=_output_like, composite=True, cuda=CudaKernel())
def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    """Convolves new tokens x, [B, C] or [B, C, T], and shifts them into conv_state **in place**.

    conv_state [B, C, S] holds the latest S >= W - 1 tokens, oldest first. The other arguments are as for
    `causal_conv1d_fn`.
    """
    tokens = x if x.dim() == 3 else x[..., None]
    recent = conv_state[:, :, conv_state.shape[2] - weight.shape[1] + 1 :]
    out, _ = _causal_conv1d(tokens, weight, bias, None, recent, activation, False)
    conv_state.copy_(torch.cat([conv_state.float(), tokens.float()], 2)[:, :, tokens.shape[2] :])
    return out if x.dim() == 3 else out[..., 0]
