"""The GEMM instances of this build, through src/capi/gemm.cpp, whose structs these mirror."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import NamedTuple

from tegula import _native
from tegula.gemm.product import INT4_GROUP_SIZE, Operand, Product


class _Operand(ctypes.Structure):
    _fields_ = (("dtype", c_char_p), ("layout", c_char_p))


class _Description(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("name", "family", "numbered_family", "slicing")),
        ("operands", _Operand * 3),
        ("block", c_int64 * 3),
        ("tile", c_int64 * 2),
        ("is_transposed", c_bool),
    )


class NativeProduct(ctypes.Structure):
    """Whoever runs it fills in the addresses, and keeps their memory alive."""

    _fields_ = (
        *((name, _Operand) for name in "abc"),
        ("slicing", c_char_p),
        *((name, c_int64) for name in ("m", "n", "k", "count", "group_size")),
        *((name, c_void_p) for name in ("ends", "a_data", "c_data", "row_scales", "column_scales")),
        ("b_stride", c_int64),
    )

    @classmethod
    def of(cls, product: Product) -> "NativeProduct":
        operands = (_Operand(str(dtype).encode(), str(layout).encode()) for dtype, layout in product.operands)
        group_size = INT4_GROUP_SIZE if product.b.dtype == "int4" else 0
        return cls(*operands, product.slicing.encode(), product.m, product.n, product.k, product.items, group_size)


class _Winner(ctypes.Structure):
    _fields_ = (("isa", c_char_p), ("threads", c_int), ("product", NativeProduct), ("instance", c_char_p))


_PRODUCT = POINTER(NativeProduct)
_describe = _native.c_function("tegula_gemm_describe", c_bool, c_int64, POINTER(_Description))
_refusal = _native.c_function("tegula_gemm_refusal", c_char_p, c_int64, _PRODUCT)
_workspace = _native.c_function("tegula_gemm_workspace", c_int64, c_int64, _PRODUCT)
_choice = _native.c_function("tegula_gemm_choice", c_int64, _PRODUCT, c_bool)
_run = _native.c_function("tegula_gemm_run", c_char_p, c_int64, _PRODUCT, c_void_p, c_int64, POINTER(c_double))
_share_a_winner = _native.c_function("tegula_gemm_share_a_winner", c_bool, _PRODUCT, _PRODUCT)
_set_winners = _native.c_function("tegula_gemm_set_winners", c_char_p, POINTER(_Winner), c_int64)


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode()


def _raise_if(failure: bytes | None) -> None:
    if failure is not None:
        raise RuntimeError(failure.decode(errors="replace"))


class Instance(NamedTuple):
    """One way to compute a product. It serves only while its instruction set is active."""

    place: int
    name: str
    family: str
    numbered_family: str | None
    slicing: str
    operands: tuple[Operand, ...]
    block: tuple[int, ...]
    tile: tuple[int, ...]
    is_transposed: bool

    def refusal(self, product: NativeProduct) -> str | None:
        """Why it cannot compute the product, if it cannot. The other two methods need that it can."""
        return _text(_refusal(self.place, product))

    def workspace(self, product: NativeProduct) -> int:
        """The most bytes of scratch memory that one thread takes."""
        return int(_workspace(self.place, product))

    def run(self, product: NativeProduct, b_addresses: Sequence[int]) -> float:
        """Multiplies by each b in turn, and returns the seconds that all of it took."""
        calls, seconds = len(b_addresses), c_double()
        _raise_if(_run(self.place, product, (c_void_p * calls)(*b_addresses), calls, seconds))
        return seconds.value


@functools.cache
def _instances(_instruction_set: str) -> tuple[Instance, ...]:
    found: list[Instance] = []
    while _describe(len(found), each := _Description()):
        names = each.name.decode(), each.family.decode(), _text(each.numbered_family), each.slicing.decode()
        operands = tuple(Operand(_text(operand.dtype), _text(operand.layout)) for operand in each.operands)
        found.append(Instance(len(found), *names, operands, tuple(each.block), tuple(each.tile), each.is_transposed))
    return tuple(found)


def instances() -> tuple[Instance, ...]:
    """Those of the active instruction set. The last computes every product."""
    return _instances(_native.active_instruction_set())


def choice(product: NativeProduct, *, tuned: bool) -> Instance:
    """What a call on this thread would run, with the winners or without them."""
    return instances()[int(_choice(product, tuned))]


def share_a_winner(first: Product, second: Product) -> bool:
    """Whether dispatch has one key for both."""
    return first.n == second.n and bool(_share_a_winner(NativeProduct.of(first), NativeProduct.of(second)))


def set_winners(winners: Sequence[tuple[str, int, Product, str]]) -> None:
    """Replaces those that dispatch uses. Each has an instruction set, threads, a product and an instance."""
    structs = (
        _Winner(isa.encode(), threads, NativeProduct.of(product), name.encode())
        for isa, threads, product, name in winners
    )
    _raise_if(_set_winners((_Winner * len(winners))(*structs), len(winners)))
