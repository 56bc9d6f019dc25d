"""No value in a tensor, and no distance in memory, leads a CUDA kernel astray. Under emulation, and on a GPU."""

import functools
import itertools
import random

import pytest
import torch
from operator_helpers import check_each, check_far_offsets, few_kernel_samples, untouched_memory

from tegula.testing import checks
from tegula.testing.gpu import check_guards, kernel_samples, on_device, refusal_cases
from tegula.testing.inputs import Draw, describe
from tegula.testing.record import load_records


def each_operator_taking(argument):
    records = [each for each in load_records().values() if each.cuda_kernel]
    names = [each.short_name for each in records if any(argument in sample for sample in each.samples(Draw()))]
    return pytest.mark.parametrize("record", names, indirect=True)


def with_hostile(argument, record, usual):
    """The samples that pass this tensor, each a few times over with other integers in it."""
    chooser = random.Random(0)
    for sample in kernel_samples(record, Draw("bf16")):
        for attempt in range(4 if argument in sample else 0):
            given, info = sample[argument], torch.iinfo(sample[argument].dtype)
            wild = [-1, info.min, info.max, info.max // 2 + 1, min(2**32 + 1, info.max)]
            values = [chooser.choice(usual(sample) if chooser.random() < 0.7 else wild) for _ in range(given.numel())]
            values = sorted(values) if attempt == 0 else values
            yield sample | {argument: torch.tensor(values, dtype=given.dtype).view(given.shape)}


def test_refusals(record, device):
    there = on_device(record, device)
    checks.check_values(there, next(kernel_samples(record, Draw())))
    for arguments, check in refusal_cases(there):
        with checks.context(describe(arguments)):
            check()


@each_operator_taking("cu_seqlens")
def test_any_cu_seqlens_is_safe_and_tokens_in_no_sequence_give_zeros(record, device):
    def tokens_of(sample):
        return sample[record.main_input].shape[1]

    def check(record, arguments):
        with checks.context(str(arguments["cu_seqlens"].tolist())):
            out = check_guards(record, arguments)["result 0"]
            outside = torch.ones(tokens_of(arguments), dtype=torch.bool)
            for begin, end in itertools.pairwise(arguments["cu_seqlens"].clamp(0, len(outside)).tolist()):
                outside[begin:end] = False
            assert not out[:, outside].any()

    samples = with_hostile("cu_seqlens", record, lambda sample: range(tokens_of(sample) + 3))
    packed = [sample for sample in samples if sample[record.main_input].dim() == 4 and len(sample["cu_seqlens"]) > 1]
    check_each(check, on_device(record, device), packed)


@each_operator_taking("seq_idx")
def test_any_seq_idx_gives_the_references_result(record, device):
    check_each(checks.check_values, on_device(record, device), with_hostile("seq_idx", record, lambda _: range(2)))


@pytest.mark.parametrize("device", [pytest.param("emulated", marks=pytest.mark.slow), "gpu"], indirect=True)
def test_offsets_beyond_32_bits(record, device):
    check = functools.partial(check_far_offsets, memory=untouched_memory(device))
    check_each(check, record, few_kernel_samples(record))
