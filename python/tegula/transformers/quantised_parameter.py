"""What a linear layer or a set of experts holds as a weight once the float values have been freed.

Models read the type and shape of a child's weight, and some its values, so it stays a tensor and a parameter. Reading
it unpacks a temporary copy. Writing to it or saving it raises, where PyTorch would lose the write or save nothing.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

from tegula._linear import linear
from tegula._operator import warn_once
from tegula._packed_weight import PackedWeight
from tegula.transformers.replacement import fits

_LOAD_AGAIN = "Load the float model again for that"


def refuse(action: str, name: str, advice: str = _LOAD_AGAIN) -> NoReturn:
    raise RuntimeError(
        f"tegula: cannot {action}, because accelerate has quantised {name} and freed its float values. {advice}."
    )


class ReadOnly(Tensor):
    """A tensor with no memory of its own. A view of one is another, since writing to it would change only a copy."""

    label: str
    """The weight's name, for messages."""
    _view: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def _like(cls, outline: Tensor, label: str) -> Any:
        tensor: Any = Tensor._make_wrapper_subclass(
            cls,
            outline.shape,
            outline.stride(),
            outline.storage_offset(),
            dtype=outline.dtype,
            device=torch.device("cpu"),
        )
        tensor.label = label
        return tensor

    def read(self) -> Tensor:
        return self._view

    def _viewed_as(self, view: Tensor) -> "ReadOnly":
        tensor: ReadOnly = ReadOnly._like(view, self.label)
        tensor._view = view
        return tensor

    def _alias(self) -> "ReadOnly":
        return self._viewed_as(self._view)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, schema = kwargs or {}, operator._schema
        if operator is torch.ops.aten.set_.source_Tensor and args[0] is args[1]:
            return args[0]  # Parametrising does this, as peft does for an adapter on experts.
        for index, argument in enumerate(schema.arguments):
            if argument.is_write:
                for written in tree_leaves(args[index] if index < len(args) else kwargs.get(argument.name)):
                    if isinstance(written, ReadOnly):
                        refuse("change a weight", written.label)

        def on_values() -> Any:
            values, keywords = tree_map_only(ReadOnly, lambda tensor: tensor.read(), (args, kwargs))
            return operator(*values, **keywords)

        if not (operator.is_view and isinstance(base := args[0], ReadOnly)):
            return on_values()
        # Autograd ties a view to its base, which must then both be inference tensors or both not.
        with torch.inference_mode(base.is_inference()):
            if operator in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
                return base._alias()
            return tree_map_only(Tensor, base._viewed_as, on_values())

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, _values: Tensor) -> None:
        refuse("change a weight", self.label)

    def tolist(self) -> Any:
        return self.read().tolist()

    # Serialisers reach for the memory by one of these.
    def _refuse_saving(self, *_: object) -> NoReturn:
        refuse("save the weights", self.label)

    __reduce_ex__ = data_ptr = untyped_storage = storage = _refuse_saving


class QuantisedParameter(ReadOnly):
    packed: PackedWeight
    """[..., N, K], whichever way the layer keeps its weight. It never changes, so copies share it."""
    transposed: bool
    """Whether this tensor is [..., K, N]."""
    tripwire: Tensor
    """A zero that joins the layer's result while the weight requires a gradient, and raises when it is given one."""

    @classmethod
    def of(cls, packed: PackedWeight, transposed: bool, label: str, dtype: torch.dtype) -> "QuantisedParameter":
        shape = (*packed.shape[:-2], packed.shape[-1], packed.shape[-2]) if transposed else packed.shape
        weight: QuantisedParameter = cls._like(torch.empty(shape, dtype=dtype, device="meta"), label)
        weight.packed, weight.transposed = packed, transposed
        weight.tripwire = torch.zeros((), device="cpu", requires_grad=True)
        advice = "Freeze it with requires_grad_(False), and train adapters, or name its layer in skip"
        weight.tripwire.register_hook(lambda _gradient: refuse("compute a weight's gradient", label, advice))
        return weight

    def as_parameter(self, dtype: torch.dtype, requires_grad: bool) -> "QuantisedParameter":
        with torch.inference_mode(False):
            weight = self.of(self.packed, self.transposed, self.label, dtype)
        weight._is_param = True
        weight.requires_grad = requires_grad
        return weight

    def project(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self.wired(linear(x, self.packed, bias))

    def wired(self, out: Tensor) -> Tensor:
        """Adds the tripwire to a result that depends on this weight."""
        return out + self.tripwire if torch.is_grad_enabled() and self.requires_grad else out

    def read(self) -> Tensor:
        message = f"tegula.accelerate: {self.label} is read outside its layer, which unpacks it every time"
        warn_once("unpacking", f"{message}. If the model does that at each call, name the layer in skip")
        values = self.packed.unpack().to(self.dtype)
        return values.mT.contiguous() if self.transposed else values

    def _alias(self) -> "QuantisedParameter":
        return self.of(self.packed, self.transposed, self.label, self.dtype)

    @classmethod
    def __torch_function__(  # type: ignore[override]
        cls, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Keeps a product on the kernels also when a parent, or the layer's own forward, asks for it."""
        if function is F.linear:
            named = dict(zip(("input", "weight", "bias"), args, strict=False)) | (kwargs or {})
            x, weight, bias = named["input"], named["weight"], named.get("bias")
            if isinstance(weight, cls) and not weight.transposed and fits(x) and (bias is None or fits(bias)):
                return weight.project(x, bias)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    def __deepcopy__(self, memo: dict[int, Any]) -> "QuantisedParameter":
        return self.as_parameter(self.dtype, self.requires_grad)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"QuantisedParameter({self.packed.quantize}, shape={list(self.shape)}, dtype={self.dtype})"


def fits_a_product(weight: Any, transposed: bool) -> bool:
    return weight.transposed == transposed if type(weight) is QuantisedParameter else fits(weight)


def quantised_parameters(model: torch.nn.Module) -> dict[str, QuantisedParameter]:
    """Under each of their names."""
    named = model.named_parameters(remove_duplicate=False)
    return {name: weight for name, weight in named if isinstance(weight, QuantisedParameter)}
