"""Stands in for triton.language.extra.libdevice. Most functions become a tt.extern_elementwise of that name."""

from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.extra import libdevice as _stubs

_ON_FLOATS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc
    erfcinv erfcx erfinv exp exp10 exp2 expm1 fdim floor fma fmod hypot j0 j1 lgamma log log10 log1p log2 logb
    nextafter norm3d norm4d normcdf normcdfinv pow rcbrt remainder rhypot rint rnorm3d rnorm4d round rsqrt sin sinh
    sinpi sqrt tan tanh tgamma trunc y0 y1
"""
_OTHER_NAMES = {
    **{f"fast_{name}f": name for name in ("sin", "cos", "tan", "tanh", "log", "log2", "log10", "exp", "exp10", "pow")},
    **{f"{name}_rn": name for name in ("fma", "rcp", "sqrt", "rsqrt")},
    **{f"{name}_rn": f"{name}f" for name in ("add", "sub", "mul", "div")},
    "fast_dividef": "divf",
    "nearbyint": "rint",
    "rcp64h": "rcp",
    "saturatef": "saturate",
}
_TESTS = {"isnan": "isnan", "isinf": "isinf", "signbit": "signbit", "finitef": "isfinite", "isfinited": "isfinite"}
_TYPES = {
    "float": tl.float32,
    "double": tl.float64,
    "int": tl.int32,
    "uint": tl.uint32,
    "ll": tl.int64,
    "longlong": tl.int64,
    "ull": tl.uint64,
}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def _call(symbol: str, operands: list[Any], semantic: Any, result: Any = None) -> Any:
    types = tuple(operand.dtype for operand in operands)
    return core.extern_elementwise("", "", operands, {types: (symbol, result or types[0])}, True, _semantic=semantic)


def _floats(arguments: Any, semantic: Any) -> list[Any]:
    """Of one type. Half types stay so, and are computed in fp32."""
    tensors = [semantic.to_tensor(each) for each in arguments]
    types = {each.dtype for each in tensors if each.dtype.is_floating()}
    common = tl.float64 if tl.float64 in types else types.pop() if len(types) == 1 else tl.float32
    return [semantic.cast(each, common) for each in tensors]


def _define(name: str, body: Callable[..., Any]) -> None:
    def function(*arguments: Any, _semantic: Any = None) -> Any:
        return body(_semantic, *arguments)

    function.__name__ = function.__qualname__ = name
    globals()[name] = core.builtin(function)


def _on_floats(symbol: str, result: Any = None) -> Callable[..., Any]:
    def body(semantic: Any, *arguments: Any) -> Any:
        operands = _floats(arguments, semantic)
        is_narrow = symbol == "nextafter" and operands[0].dtype != tl.float64
        return _call(symbol + "f" * is_narrow, operands, semantic, result)

    return body


def _cast(body: Callable[..., Any], dtype: Any, *, keeps_bits: bool = False) -> Callable[..., Any]:
    return lambda semantic, *arguments: (semantic.bitcast if keeps_bits else semantic.cast)(
        body(semantic, *arguments), dtype
    )


def _tensor(semantic: Any, x: Any) -> Any:
    return semantic.to_tensor(x)


def _with_integer(symbol: str, place: int) -> Callable[..., Any]:
    def body(semantic: Any, *arguments: Any) -> Any:
        operands = [semantic.to_tensor(each) for each in arguments]
        dtype = operands[1 - place].dtype
        return _call(symbol, [semantic.cast(each, dtype) for each in operands], semantic)

    return body


def _on_words(symbol: str) -> Callable[..., Any]:
    """The library takes doubles, so a 64-bit operand goes as two words."""

    def body(semantic: Any, *arguments: Any) -> Any:
        words = [semantic.to_tensor(each) for each in arguments]
        if words[0].dtype.primitive_bitwidth < 64:
            return _call(symbol, words, semantic)
        if symbol in ("brev", "byte_perm"):
            return _refusal(f"{symbol} of 64 bits")()
        halves = words[0], words[0].__rshift__(32, _semantic=semantic)
        return _call(f"{symbol}ll", [semantic.cast(each, tl.int32) for each in halves], semantic)

    return body


def _refusal(name: str) -> Callable[..., Any]:
    def body(*_: Any) -> None:
        raise NotImplementedError(f"libdevice.{name} is not supported on the CPU")

    return body


for _name in filter(lambda name: callable(getattr(_stubs, name)) and not name.startswith("_"), dir(_stubs)):
    _define(_name, _refusal(_name))
for _name, _symbol in {**{name: name for name in _ON_FLOATS.split()}, **_OTHER_NAMES}.items():
    _define(_name, _on_floats(_symbol))
for _name, _symbol in _TESTS.items():
    _define(_name, _cast(_on_floats(_symbol, tl.int32), tl.int1))
for _name, _symbol, _place in (("ldexp", "ldexp", 1), ("scalbn", "ldexp", 1), ("jn", "jn", 0), ("yn", "yn", 0)):
    _define(_name, _with_integer(_symbol, _place))
for _name in ("clz", "popc", "ffs", "brev", "byte_perm"):
    _define(_name, _on_words(_name))
_define("ilogb", _on_floats("ilogb", tl.int32))
_define("llrint", _cast(_on_floats("rint"), tl.int64))
_define("llround", _cast(_on_floats("round"), tl.int64))
_define("abs", lambda semantic, x: tl.abs(x, _semantic=semantic))
for _name in dir(_stubs):
    _from, _, _rest = _name.partition("2")
    _to, _, _rounding = _rest.partition("_")
    if _from in _TYPES and _to in _TYPES and _TYPES[_to].is_int():
        _define(_name, _cast(_on_floats(_ROUNDINGS[_rounding]), _TYPES[_to]))
    elif _from in _TYPES and _to in _TYPES and _rounding == "rn":
        _define(_name, _cast(_tensor, _TYPES[_to]))
    elif "_as_" in _name:
        _define(_name, _cast(_tensor, _TYPES[_name.partition("_as_")[2]], keeps_bits=True))
