"""The operator behind accelerated LoRA layers. It is private, so its record is here."""

import pytest

import tegula
from tegula.testing import checks, gradient_checks
from tegula.testing.inputs import Draw, describe
from tegula.testing.record import BackwardKernel, Record, spoil
from tegula.transformers.lora import add_low_rank


def samples(draw):
    for *rows, n, k, rank in [(5, 37, 45, 4), (1, 3, 70, 8), (2, 150, 300, 33, 16), (9, 5, 3), (0, 4, 4, 2)]:
        yield dict(
            base=draw.normal(*rows, n), x=draw.normal(*rows, k), down=draw.normal(rank, k), up=draw.normal(n, rank)
        )


def invalid(draw):
    valid = next(samples(draw))
    return spoil(
        valid, base=[draw.normal(5, 36)], x=[draw.normal()], down=[draw.normal(4, 44)], up=[draw.normal(37, 5)]
    )


def terms(call, name="base"):
    """Each result is two products in a row."""
    rows, (n, rank), k = call["x"].shape[:-1].numel(), call["up"].shape, call["x"].shape[-1]
    return {"base": k + rank, "x": n + rank, "down": n + rows, "up": k + rows}[name]


RECORD = Record(
    "add_low_rank",
    "base + x @ down.T @ up.T",
    lambda base, x, down, up: base + x @ down.T @ up.T,
    samples,
    invalid,
    benchmarks=tuple,
    terms=terms,
    backward=BackwardKernel(terms),
)
CHECKS = [checks.check_values, checks.check_layouts, gradient_checks.check_values, *gradient_checks.STRUCTURAL_CHECKS]


@pytest.fixture(autouse=True)
def as_if_public(monkeypatch):
    monkeypatch.setattr(tegula, "add_low_rank", add_low_rank, raising=False)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: f"{check.__module__.split('.')[-1]}.{check.__name__}")
def test_against_the_reference(check):
    for seed in range(2):
        for arguments in samples(Draw("mixed", seed)):
            with checks.context(describe(arguments)):
                check(RECORD, arguments)


def test_refusals():
    for call in invalid(Draw()):
        checks.check_refusal(RECORD, call)
