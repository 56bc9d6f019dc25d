"""The formulas that torch.special has no name for. They serve tegula.compat.ops_multimodal_fusion."""

from torch import Tensor

from tegula._formulas import Operand, evaluate


def exp(input: Tensor) -> Tensor:
    return evaluate("exp", input=input)


def sqrt(input: Tensor) -> Tensor:
    return evaluate("sqrt", input=input)


def rsqrt(input: Tensor) -> Tensor:
    return evaluate("rsqrt", input=input)


def cbrt(input: Tensor) -> Tensor:
    return evaluate("cbrt", input=input)


def sin(input: Tensor) -> Tensor:
    return evaluate("sin", input=input)


def add(input: Tensor, other: Operand) -> Tensor:
    return evaluate("add", input=input, other=other)


def mul(input: Tensor, other: Operand) -> Tensor:
    return evaluate("mul", input=input, other=other)


def hypot(input: Tensor, other: Operand) -> Tensor:
    return evaluate("hypot", input=input, other=other)


def logaddexp2(input: Tensor, other: Operand) -> Tensor:
    return evaluate("logaddexp2", input=input, other=other)


def kaiser(input: Tensor, beta: Operand) -> Tensor:
    """Kaiser's window, at places from -1 to 1."""
    return evaluate("kaiser", input=input, beta=beta)
