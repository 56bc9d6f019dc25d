"""Measures the speed and the memory of a language model after tegula.accelerate, with and without quantisation.

The forms take turns at a prompt and at the tokens that follow it. Memory is the change in the resident size of a fresh
process, from running the float model to running the quantised one.
"""

import argparse
import multiprocessing
import statistics
import time
import warnings
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import tegula
from tegula.bench.memory import reset_peak, resident_mib
from tegula.bench.timing import speedup
from tegula.cli._machine import describe_machine
from tegula.transformers.memory import trim_heap
from tegula.transformers.quantisation import SCHEMES
from tegula.transformers.seeded import seeded_prompt, seeded_qwen

FORMS = (None, *SCHEMES)
NEW_TOKENS = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", metavar="NAME_OR_FOLDER", help="a checkpoint (default: Qwen3.5 with seeded weights)")
    parser.add_argument("--tokens", type=int, default=256, help="in the prompt")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="measure memory instead of speed")
    return parser.parse_args()


def load(arguments: argparse.Namespace, quantize: str | None) -> Any:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", ".*past_key_values")  # Its new name is unknown to older releases.
    dtype = getattr(torch, arguments.dtype)
    model = (
        AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype) if arguments.model else seeded_qwen(dtype)
    )
    return tegula.accelerate(model, quantize=quantize)


@torch.inference_mode()
def run(model: Any, prompt_tokens: int) -> tuple[float, float]:
    """Seconds for each token of the prompt, and the median for those after it."""
    ids, cache, seconds = seeded_prompt(prompt_tokens) % model.config.vocab_size, None, []
    for _ in range(1 + NEW_TOKENS):
        start = time.perf_counter()
        result = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = result.logits.argmax(-1), result.past_key_values
        seconds.append(time.perf_counter() - start)
    return seconds[0] / prompt_tokens, statistics.median(seconds[1:])


def memory_change(arguments: argparse.Namespace, scheme: str) -> str:
    model = load(arguments, None)
    size = sum(weight.nbytes for weight in model.parameters()) / 2**20
    run(model, 8)
    trim_heap()
    reset_peak()
    before = resident_mib()
    run(tegula.accelerate(model, quantize=scheme), 8)
    after, peak = resident_mib() - before, resident_mib("VmHWM") - before
    return f"{scheme}: with {size:.0f} MiB of weights, {after:+.0f} MiB resident, and {peak:+.0f} at the peak"


def print_memory(arguments: argparse.Namespace) -> None:
    for scheme in SCHEMES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(memory_change, (arguments, scheme)))


def print_speed(arguments: argparse.Namespace) -> None:
    models = [load(arguments, form) for form in FORMS]
    _warm_up, *rounds = ([run(model, arguments.tokens) for model in models] for _ in range(1 + arguments.rounds))
    for phase, title in enumerate([f"prompt of {arguments.tokens}", "next token"]):
        seconds = [[turns[index][phase] for turns in rounds] for index in range(len(FORMS))]
        for form, own in zip(FORMS, seconds, strict=True):
            rate, gain = 1 / statistics.median(own), speedup(own, seconds[0])
            print(f"{title:15} {form or arguments.dtype:8} {rate:7.1f} tokens a second, {gain:.2f}x")


if __name__ == "__main__":
    options = parse_arguments()
    print("{cpu}, {instruction_set}, threads: {threads}, torch {torch}".format(**describe_machine()))
    (print_memory if options.memory else print_speed)(options)
