"""The fused norms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula import _norm, _quant_matmul
from tegula.compat.torch_mlu_ops._arguments import deliver, expect_floats, expect_one_of


def _add(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x.float() + term


def _adapter(name: str, centred: bool) -> Callable[..., Any]:
    def fused_norm(
        x: Tensor,
        residual: Tensor | None,
        gamma: Tensor | None,
        beta: Tensor | None,
        bias: Tensor | None,
        eps: float,
        store_output_before_norm: bool,
        quant_scale: Tensor | None = None,
        out: Tensor | None = None,
        dynamic_quant: bool = False,
        store_output_after_norm: bool = False,
        quant_type: torch.dtype = torch.int8,
    ) -> Tensor | tuple[Tensor, ...]:
        """Norms h = x + bias + residual over its last dimension, giving y = gamma * normed + beta.

        The output is y, or y * quant_scale as int8: rounded and clamped, or with dynamic_quant scaled row by row.
        It is followed, where asked for, by h, the rows' scales and y. A lone result is not put in a tuple.
        """
        expect_one_of(name, "quant_type", quant_type, [torch.int8])
        expect_floats(name, "x", x, x.shape)
        expect_floats(name, "residual", residual, x.shape)
        for argument, vector in dict(gamma=gamma, beta=beta, bias=bias, quant_scale=quant_scale).items():
            expect_floats(name, argument, vector, x.shape[-1:])

        h, y, scales = _add(x, bias), None, None
        kernel_adds_beta = centred or beta is None
        if dynamic_quant and kernel_adds_beta and not store_output_after_norm:
            if centred:
                results = _norm.layer_norm_quant(h, gamma, beta, residual=residual, smooth=quant_scale, eps=eps)
            else:
                results = _norm.rms_norm_quant(h, gamma, residual=residual, smooth=quant_scale, eps=eps)
            output, scales, h = (*results, h)[:3]
        else:
            if dynamic_quant or quant_scale is not None or not kernel_adds_beta:
                h = h.float()  # y is not yet the result, and must not be rounded.
            if centred:
                h = _add(h, residual)
                y = _norm.layer_norm(h, gamma, beta, eps=eps)
            elif residual is None:
                y = _add(_norm.rms_norm(h, gamma, eps=eps), beta)
            else:
                y, h = _norm.add_rms_norm(h, residual, gamma, eps=eps)
                y = _add(y, beta)
            output = y if quant_scale is None else y * quant_scale
            if dynamic_quant:
                output, scales = _quant_matmul.dynamic_quant(output)
            elif quant_scale is not None:
                output = output.round().clamp(-128, 127).to(torch.int8)
            else:
                output = output.to(x.dtype)

        # These are copied first, since `out` may be x.
        extras = [h.to(x.dtype, copy=residual is None)] if store_output_before_norm else []
        if scales is not None:
            extras.append(scales)
        if store_output_after_norm and y is not None:
            extras.append(y.to(x.dtype, copy=y is output))
        output = deliver(name, "out", out, output)
        return (output, *extras) if extras else output

    fused_norm.__name__ = fused_norm.__qualname__ = name
    return fused_norm


fused_rms_norm = _adapter("fused_rms_norm", centred=False)
fused_layer_norm = _adapter("fused_layer_norm", centred=True)
