"""Times a training step of Qwen3.5 with seeded weights, before and after tegula.accelerate. Needs peft.

The step is forward, backward and AdamW, with gradient checkpointing. The two forms take turns on one model.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import peft
import torch
from transformers.utils import logging

import tegula
from tegula.bench.memory import reset_peak, resident_mib
from tegula.bench.timing import speedup
from tegula.cli._machine import describe_machine
from tegula.transformers.delta_layer import GPU_PACKAGES
from tegula.transformers.memory import trim_heap
from tegula.transformers.seeded import seeded_prompt, seeded_qwen

FORMS = {"PyTorch": tegula.restore, "Tegula": tegula.accelerate}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--rank", type=int, default=16, help="of LoRA on every linear layer; 0 trains all weights")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def build(dtype: torch.dtype, rank: int) -> torch.nn.Module:
    model = seeded_qwen(dtype)
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    if rank:
        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, target_modules="all-linear"))
    return model.train()


def peak_growth_mib(step: Callable[[], None]) -> float:
    """How far one step lifts the process's resident memory, once the allocator has returned what is free."""
    trim_heap()
    reset_peak()
    before = resident_mib()
    step()
    return resident_mib("VmHWM") - before


def main() -> None:
    arguments = parse_arguments()
    # Some releases of transformers would hand the plain model's CPU tensors to these packages' GPU kernels.
    sys.modules.update(dict.fromkeys(GPU_PACKAGES))
    logging.set_verbosity_error()
    model, ids = build(getattr(torch, arguments.dtype), arguments.rank), seeded_prompt(arguments.tokens)
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-5, fused=True)

    def step() -> None:
        model(ids, labels=ids, use_cache=False).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    seconds, memory = {name: [] for name in FORMS}, {}
    for name, prepare in FORMS.items():
        prepare(model)
        step()
        memory[name] = peak_growth_mib(step)
    for _ in range(arguments.rounds):
        for name, prepare in FORMS.items():
            prepare(model)
            start = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - start)

    print("{cpu}, {instruction_set}, threads: {threads}, torch {torch}".format(**describe_machine()))
    for name in FORMS:
        print(f"{name:8} {statistics.median(seconds[name]):7.3f} s a step, {memory[name]:5.0f} MiB above the model")
    print(f"Speed-up {speedup(seconds['Tegula'], seconds['PyTorch']):7.2f}")


if __name__ == "__main__":
    main()
