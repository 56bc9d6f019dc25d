"""The products that an accelerated model makes, found from its configuration alone."""

import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from tegula import _native
from tegula._linear import MEMORY_BOUND_ROWS
from tegula.gemm.product import Operand, Product
from tegula.gemm.request import RequestError
from tegula.gemm.workload import TORCH_TYPES
from tegula.transformers.linear import Linear, TransposedLinear
from tegula.transformers.quantisation import uses_of_matrices, why_float

# One token at a time, and each bucket of prompts from 9 to 512 tokens.
DEFAULT_ROWS = (1, 16, 32, 64, 128, 256, 512)


class _Layer(NamedTuple):
    n: int
    k: int
    weight: Operand
    is_head: bool


def _skeleton(name: str) -> tuple[Any, str]:
    """The model with no memory behind its weights, and the type that it would be loaded in."""
    if importlib.util.find_spec("transformers") is None:
        raise RequestError("--model needs transformers: pip install transformers")
    if name.startswith((".", "/")) and not Path(name).exists():
        raise RequestError(f"--model must be a name on the hub or a folder that exists, got {name!r}")
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        with torch.device("meta"):
            model = _build(config)
    except Exception as error:  # The hub, the file and each architecture have errors of their own.
        raise RequestError(f"cannot load the configuration of {name}: {error}") from error
    declared = config.dtype or config.get_text_config().dtype
    return model, next((text for text, dtype in TORCH_TYPES.items() if dtype == declared), "fp32")


def _build(config: Any) -> nn.Module:
    import transformers

    model: nn.Module
    named = getattr(transformers, (config.architectures or [""])[0], None)
    if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
        model = named(config)
    elif type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    else:
        model = transformers.AutoModel.from_config(config, trust_remote_code=False)
    return model


def _layers(model: Any, dtype: str, quantize: str | None) -> Iterator[_Layer]:
    """As `accelerate` would choose, were the weights on the CPU."""
    choices = {
        module: next((kind(module) for kind in (Linear, TransposedLinear) if kind.covers(module)), None)
        for module in model.modules()
    }
    quantisable = {use.module for uses in uses_of_matrices(model) if not why_float(uses, choices, {}) for use in uses}
    head = model.get_output_embeddings() if model.can_generate() else None
    for module, choice in choices.items():
        if choice is not None and module.weight.numel():
            n, k = module.weight.shape[:: -1 if choice.transposed else 1]
            plain = Operand(dtype, "row" if choice.transposed else "column")
            yield _Layer(
                n, k, Operand(quantize, "packed") if quantize and module in quantisable else plain, module is head
            )


def model_products(
    name: str, rows: Sequence[int] | None, dtype: str | None, quantize: str | None = None
) -> list[Product]:
    """For each distinct layer and number of rows. By default the head gets one, since `generate` gives it no more."""
    model, declared = _skeleton(name)
    dtype = dtype or declared
    activations = Operand(dtype, "row")
    has_matrix_unit = _native.has_matrix_unit(TORCH_TYPES[dtype])
    products = [
        Product(m, layer.n, layer.k, activations, layer.weight, activations)
        for layer in dict.fromkeys(_layers(model, dtype, quantize))
        for m in rows or DEFAULT_ROWS[: 1 if layer.is_head else None]
        if not (has_matrix_unit and layer.weight.dtype == dtype and m > MEMORY_BOUND_ROWS)
    ]
    if not products:
        raise RequestError(f"{name} makes no such product on Tegula's kernels")
    return list(dict.fromkeys(products))
