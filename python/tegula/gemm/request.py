"""From what a user asks for, which may leave types and layouts open, to the products to tune."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tegula.gemm import manifest
from tegula.gemm.product import FLOAT_TYPES, LAYOUTS, MOST_SIZE, TYPES, Operand, Product

DEFAULT_GROUPS = 128
MOST_GROUPS = 65535
_TORCH_NAMES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}
_OPEN = (Operand(), Operand(), Operand())


class Described(Protocol):
    """An instance of any target."""

    @property
    def name(self) -> str: ...
    @property
    def family(self) -> str: ...
    @property
    def numbered_family(self) -> str | None: ...
    @property
    def slicing(self) -> str: ...
    @property
    def operands(self) -> tuple[Operand, ...]: ...


class RequestError(Exception):
    """The user has asked for something that cannot be tuned."""


def parse_operand(name: str, text: str) -> Operand:
    """Reads TYPE:LAYOUT, or either part alone."""
    words = [word.strip().lower().removeprefix("torch.") for word in text.split(":")]
    words = [_TORCH_NAMES.get(word, word) for word in words if word]
    dtype = words.pop(0) if words and words[0] in TYPES else None
    layout = words.pop(0) if words and words[0] in LAYOUTS else None
    if words:
        choices = f"a type ({', '.join(TYPES)}), a layout ({', '.join(LAYOUTS)}) or TYPE:LAYOUT"
        raise RequestError(f"{name} must be {choices}, got {text!r}")
    return Operand(dtype, layout)


def spelled(operands: Sequence[Operand]) -> str:
    """Just the parts that are not left open."""
    named = zip("ABC", operands, strict=True)
    return " ".join(f"{name}={':'.join(filter(None, operand))}" for name, operand in named if any(operand))


def check_size(name: str, size: int, most: int = MOST_SIZE) -> int:
    if not 1 <= size <= most:
        raise RequestError(f"{name} must be from 1 to {most}, got {size}")
    return size


def overlay(first: Operand, second: Operand) -> Operand:
    """The second fills in what the first leaves open."""
    return Operand(first.dtype or second.dtype, first.layout or second.layout)


def takes(instance: Described, operands: Sequence[Operand]) -> bool:
    """Whether its description allows these operands, or some that they leave open."""
    return instance == manifest.instances()[-1] or all(
        (wanted.dtype in (None, own.dtype) or (own.dtype is None and wanted.dtype in FLOAT_TYPES))
        and (wanted.layout in (None, own.layout) or own.layout is None)
        for own, wanted in zip(instance.operands, operands, strict=True)
    )


def slices(instance: Described, slicing: str) -> bool:
    return instance == manifest.instances()[-1] or instance.slicing == slicing


def _completions(a: Operand, b: Operand, c: Operand, slicing: str) -> Iterator[tuple[Operand, Operand, Operand]]:
    """Fills in what is open as Tegula's operators would most often have it."""
    float_type = next((each.dtype for each in (a, b, c) if each.dtype in FLOAT_TYPES), None)
    is_integer = a.dtype == "int8" or (a.dtype is None and b.dtype == "int8" and b.layout in ("row", "column"))
    types = ("int8", "int8", "bf16") if is_integer else (float_type or "fp32",) * 3
    a = overlay(a, Operand(types[0], "column" if slicing == "k" else "row"))
    b, c = overlay(b, Operand(types[1])), overlay(c, Operand(types[2], "row"))
    if b.layout is not None:
        layouts = [b.layout]
    elif a.dtype in FLOAT_TYPES and b.dtype not in FLOAT_TYPES:
        layouts = ["packed"]
    else:
        # As `matmul` usually gets b, and as `linear` gets its weight.
        layouts = ["row"] if slicing == "k" else ["row", "column"]
    return ((a, Operand(b.dtype, layout), c) for layout in layouts)


def _obstacle(product: Product) -> str | None:
    """Why no operator makes such a product."""
    a, b, c = product.operands
    if "packed" in (a.layout, c.layout):
        return "only B can be packed"
    if c.dtype not in FLOAT_TYPES:
        return "C must have a float type"
    if a.dtype not in FLOAT_TYPES and (a.dtype != "int8" or b.dtype != "int8" or b.layout == "packed"):
        return "A must have a float type, or else be int8 like a B that is not packed"
    if a.dtype in FLOAT_TYPES and b.dtype not in FLOAT_TYPES and b.layout != "packed":
        return "a quantised B must be packed, unless A is int8 too"
    if b.dtype not in FLOAT_TYPES and (product.slicing != "none" or product.items > 1):
        return "a quantised product has no groups and no batch"
    if b.layout == "packed" and product.slicing == "k":
        return "a packed B cannot be cut along K"
    if product.slicing == "none" and b.layout == "packed" and product.items > 1:
        return "a packed B has no batch"
    return None


@dataclass(frozen=True)
class Request:
    m: int
    n: int
    k: int
    operands: tuple[Operand, ...] = _OPEN
    slicing: str | None = None
    group_count: int | None = None
    batch: int = 1

    def products(self, chosen: Sequence[Described] | None) -> list[Product]:
        """With instances chosen, one for each form that they have. Otherwise the commonest forms."""
        if chosen is None:
            forms = [(self.operands, self.slicing or ("m" if self.group_count else "none"))]
        else:
            forms = list(dict.fromkeys(self._forms_of(chosen)))
            if not forms:
                wanted = f"{spelled(self.operands)} {f'slicing={self.slicing}' if self.slicing else ''}".strip()
                raise RequestError(f"no instance that --kernels matches takes {wanted}")
        if self.batch > 1 and not (forms := [form for form in forms if form[1] == "none"]):
            raise RequestError(f"a product in groups has no batch, got a batch of {self.batch}")
        products = list(dict.fromkeys(itertools.chain.from_iterable(itertools.starmap(self._complete, forms))))
        if possible := [product for product in products if _obstacle(product) is None]:
            return possible
        raise RequestError(f"cannot tune {products[0]}: {_obstacle(products[0])}")

    def _forms_of(self, chosen: Sequence[Described]) -> Iterator[tuple[tuple[Operand, ...], str]]:
        for instance in chosen:
            slicing = self.slicing or instance.slicing
            if takes(instance, self.operands) and slices(instance, slicing):
                yield tuple(map(overlay, self.operands, instance.operands)), slicing

    def _complete(self, operands: tuple[Operand, ...], slicing: str) -> Iterator[Product]:
        items = self.batch if slicing == "none" else self.group_count or DEFAULT_GROUPS
        a, b, c = operands
        return (Product(self.m, self.n, self.k, *each, slicing, items) for each in _completions(a, b, c, slicing))
