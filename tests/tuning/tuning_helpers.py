from tegula.gemm import manifest
from tegula.gemm.manifest import NativeProduct
from tegula.gemm.product import Operand, Product
from tegula.gemm.tuner import contenders


def product(m=20, n=48, k=600, a="fp32:row", b="fp32:column", c="fp32:row", **options):
    return Product(m, n, k, *(Operand(*each.split(":")) for each in (a, b, c)), **options)


def untuned(problem):
    return manifest.choice(NativeProduct.of(problem), tuned=False)


def chosen(problem):
    return manifest.choice(NativeProduct.of(problem), tuned=True)


def outsiders(problem):
    """The instances that can compute it, other than the untuned choice."""
    native = NativeProduct.of(problem)
    field = contenders(manifest.instances(), problem)
    return [each for each in field if each.refusal(native) is None and each != untuned(problem)]
