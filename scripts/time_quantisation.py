"""Measures the speed and the memory of a language model after tegula.accelerate, with and without quantisation.

The forms take turns at a prompt and at the tokens that follow it. Memory is what loading, accelerating and running one
form adds to the resident size of a fresh process.
"""

import argparse
import multiprocessing
import statistics
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import tegula
from tegula.bench.memory import resident_mib
from tegula.bench.timing import speedup
from tegula.cli._machine import describe_machine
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


def added_mib(arguments: argparse.Namespace, quantize: str | None) -> tuple[float, float]:
    """At the end, and at the peak."""
    before = resident_mib()
    model = load(arguments, quantize)
    run(model, 8)
    return resident_mib() - before, resident_mib("VmHWM") - before


def print_memory(arguments: argparse.Namespace) -> None:
    for form in FORMS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            resident, peak = pool.apply(added_mib, (arguments, form))
        print(f"{form or arguments.dtype:8} {resident:5.0f} MiB resident, {peak:5.0f} at the peak")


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
