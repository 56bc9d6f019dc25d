"""A matrix product, as the tuner and the tuning file know it: types, layouts and sizes, without data."""

from typing import NamedTuple

FLOAT_TYPES = ("fp32", "bf16", "fp16")
TYPES = (*FLOAT_TYPES, "int8", "int4")
LAYOUTS = ("row", "column", "packed")
INT4_GROUP_SIZE = 128
MOST_SIZE = (1 << 31) - 1


class Operand(NamedTuple):
    """A part that is None is left open."""

    dtype: str | None = None
    layout: str | None = None

    def __str__(self) -> str:
        return f"{self.dtype or 'float'}:{self.layout or 'any'}"


class Product(NamedTuple):
    """c [m, n] = a [m, k] @ b [k, n]."""

    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    slicing: str = "none"
    """Or else "m" or "k", the dimension that is cut into groups."""
    items: int = 1
    """How many groups, or else how many products are in the batch."""

    def __str__(self) -> str:
        text = f"{self.m} x {self.n} x {self.k}, A={self.a} B={self.b} C={self.c}"
        if self.slicing != "none":
            return f"{text}, {self.items} groups along {self.slicing.upper()}"
        return f"{text}, batch of {self.items}" if self.items > 1 else text

    @property
    def operands(self) -> tuple[Operand, Operand, Operand]:
        return self.a, self.b, self.c

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k * (self.items if self.slicing == "none" else 1)

    def as_json(self) -> dict[str, int | str]:
        operands = {"a": str(self.a), "b": str(self.b), "c": str(self.c)}
        return {"m": self.m, "n": self.n, "k": self.k, **operands, "slicing": self.slicing, "count": self.items}
