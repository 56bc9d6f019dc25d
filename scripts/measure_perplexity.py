"""Measures what quantisation does to a language model's perplexity on a text.

The text's first tokens are cut into windows that do not overlap, and each token but a window's first is predicted from
those before it. Every form of the model is accelerated and sees the same tokens.
"""

import argparse
import copy
import math
from pathlib import Path

import torch
from rich.progress import track
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

import tegula
from tegula.transformers.quantisation import SCHEMES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="NAME_OR_FOLDER")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--window", type=int, default=1024)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--skip", nargs="*", default=[], metavar="GLOB", help="modules to leave in floats")
    return parser.parse_args()


def read_windows(arguments: argparse.Namespace) -> Tensor:
    try:
        text = arguments.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {arguments.text}: {error}") from None
    ids = AutoTokenizer.from_pretrained(arguments.model)(text, add_special_tokens=False)["input_ids"][
        : arguments.tokens
    ]
    if not 2 <= arguments.window <= len(ids) // 2:
        raise SystemExit(f"--window must be at least 2, and fit twice in {len(ids)} tokens, got {arguments.window}")
    return torch.tensor(ids).unfold(0, arguments.window, arguments.window)


@torch.inference_mode()
def predict(model: torch.nn.Module, windows: Tensor, title: str) -> tuple[Tensor, Tensor]:
    """Each window's mean loss, and the likeliest token at each place."""
    losses, likeliest = [], []
    for ids in track(windows, title, transient=True):
        logits = model(ids[None], use_cache=False).logits[0, :-1].float()
        losses.append(torch.nn.functional.cross_entropy(logits, ids[1:]))
        likeliest.append(logits.argmax(-1))
    return torch.stack(losses).double(), torch.stack(likeliest)


def main() -> None:
    arguments = parse_arguments()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    windows = read_windows(arguments)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=getattr(torch, arguments.dtype))

    print(f"{arguments.model}: {len(windows)} windows of {arguments.window} tokens")
    float_losses, float_tokens = predict(tegula.accelerate(model, skip=arguments.skip), windows, arguments.dtype)
    print(f"{arguments.dtype:8} perplexity {float_losses.mean().exp():.3f}")
    for scheme in SCHEMES:
        quantised = tegula.accelerate(copy.deepcopy(model), quantize=scheme, skip=arguments.skip)
        losses, tokens = predict(quantised, windows, scheme)
        rises = losses - float_losses
        ratio = rises.mean().exp()
        print(
            f"{scheme:8} perplexity {losses.mean().exp():.3f}, change {ratio - 1:+.2%} "
            f"(standard error {ratio * rises.std() / math.sqrt(len(rises)):.2%}), "
            f"same likeliest token {(tokens == float_tokens).double().mean():.1%}"
        )


if __name__ == "__main__":
    main()
