"""Run a language model before and after tegula.accelerate, and compare the answers and the speed."""

import argparse
import functools
import gc
import importlib.util
import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

import tegula
from tegula._operator import plain_pytorch
from tegula.cli._devices import add_device_flag, select_device
from tegula.cli._machine import describe_machine
from tegula.cli._shared import add_json_flag, new_table, print_json, print_report, progress_bar
from tegula.cli.errors import CommandError
from tegula.transformers import seeded
from tegula.transformers.delta_layer import GPU_PACKAGES
from tegula.transformers.quantisation import SCHEMES

# Bounds on the logits' relative error. In bf16 most of it is the plain model's, which rounds after every small step.
_TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}
_DEFAULT_PROMPT = "Explain in a few sentences why the sky is blue."
_SEEDED_PROMPT_TOKENS = {"cpu": 256, "cuda": 4096}
_INSTALL = "pip install transformers"


@dataclass
class Subject:
    """A model to try, with its prompt."""

    title: str
    load: Callable[[torch.dtype], Any]
    prompt: Tensor
    tokenizer: Any = None
    note: str | None = None


@dataclass
class Answer:
    tokens: list[int]
    text: str | None
    prompt_tokens_per_second: float
    generated_tokens_per_second: float


@dataclass
class Comparison:
    dtype: str
    plain: Answer
    accelerated: Answer
    modules_replaced: int
    equal_tokens: int  # before the first that differs
    logits_error: float
    agrees: bool


class Clock:
    """A streamer for `generate`, which hands it the prompt and then each new token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: Tensor) -> None:
        tokens.cpu()  # It waits for a GPU.
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME_OR_FOLDER", help="a checkpoint (default: Qwen3.5 with seeded weights)")
    parser.add_argument("--prompt", metavar="TEXT", help="what to say to the checkpoint")
    parser.add_argument("--tokens", type=int, default=32, metavar="N", help="tokens to generate (default: 32)")
    parser.add_argument("--dtype", choices=list(_TOLERANCES), help="run in one type only (default: both)")
    parser.add_argument("--quantize", choices=SCHEMES, help="also quantise the linear layers' weights")
    add_device_flag(parser, "cpu")
    add_json_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.tokens < 2:
        raise CommandError(f"--tokens must be at least 2, got {arguments.tokens}")
    if arguments.quantize and arguments.device not in (None, "cpu"):
        raise CommandError(f"--quantize is for the CPU, got --device={arguments.device}")
    device = select_device(arguments.device)
    # Some releases of transformers would hand the plain model's CPU tensors to these packages' GPU kernels.
    for package in GPU_PACKAGES:
        sys.modules.setdefault(package, None)  # type: ignore[arg-type]

    dtypes = [arguments.dtype] if arguments.dtype else list(_TOLERANCES)
    with progress_bar() as progress:
        task = progress.add_task("starting", total=1 + 3 * len(dtypes))
        progress.refresh()

        def begin(step: str) -> None:
            progress.update(task, advance=1, description=step, refresh=True)

        subject = _choose_subject(arguments, device)
        subject.prompt = subject.prompt.to(device)
        comparisons = []
        for dtype in dtypes:
            comparisons.append(_compare(subject, dtype, arguments.quantize, arguments.tokens, begin))
            gc.collect()  # An accelerated model refers to itself, and the next type needs its memory.

    machine = describe_machine(device)
    if arguments.json:
        facts = {"model": subject.title, "prompt_tokens": subject.prompt.shape[1], "note": subject.note}
        results = [asdict(each) for each in comparisons]
        print_json({"machine": machine, **facts, "quantize": arguments.quantize, "results": results})
    else:
        _print_comparisons(machine, subject, comparisons, arguments.quantize)
    if failed := [each.dtype for each in comparisons if not each.agrees]:
        raise CommandError(f"the accelerated model's logits are too far from the plain one's in {' and '.join(failed)}")
    return 0


def _choose_subject(arguments: argparse.Namespace, device: torch.device) -> Subject:
    has_transformers = importlib.util.find_spec("transformers") is not None
    if arguments.model is not None:
        if not has_transformers:
            raise CommandError(f"--model needs transformers: {_INSTALL}")
        return _checkpoint(arguments.model, arguments.prompt, arguments.tokens)
    if arguments.prompt is not None:
        raise CommandError("--prompt needs --model, since seeded weights know no language")

    prompt = seeded.seeded_prompt(_SEEDED_PROMPT_TOKENS[device.type])
    if has_transformers and importlib.util.find_spec("transformers.models.qwen3_5") is not None:
        _quiet_transformers()
        return Subject("Qwen3.5 with seeded weights", seeded.seeded_qwen, prompt)
    note = f"For the Qwen3.5 architecture and real checkpoints: {_INSTALL} --upgrade"
    return Subject("A gated-delta model in plain PyTorch, with seeded weights", seeded.seeded_stack, prompt, note=note)


def _quiet_transformers() -> None:
    """Its advice is about GPU packages and sampling options, neither of which applies here."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def _checkpoint(name: str, text: str | None, new_tokens: int) -> Subject:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    def load(auto_class: Any, **options: Any) -> Any:
        try:
            return auto_class.from_pretrained(name, trust_remote_code=False, **options)
        except Exception as error:  # The hub, the files and their formats each have errors of their own.
            raise CommandError(f"cannot load {name}: {error}") from error

    _quiet_transformers()
    config, tokenizer = load(AutoConfig), load(AutoTokenizer)
    text = _DEFAULT_PROMPT if text is None else text
    if tokenizer.chat_template is None:
        ids = tokenizer(text)["input_ids"]
    else:
        chat = [{"role": "user", "content": text}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    if not ids:
        raise CommandError(f"--prompt must give at least one token with the tokenizer of {name}, got {text!r}")
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    if limit is not None and len(ids) + new_tokens > limit:
        raise CommandError(f"--prompt and --tokens must fit in {limit} tokens, got {len(ids)} and {new_tokens}")
    return Subject(name, lambda dtype: load(AutoModelForCausalLM, dtype=dtype), torch.tensor([ids]), tokenizer)


def _compare(
    subject: Subject, dtype: str, quantize: str | None, new_tokens: int, begin: Callable[[str], None]
) -> Comparison:
    begin(f"{dtype}: loading")
    model = subject.load(getattr(torch, dtype)).to(subject.prompt.device)
    begin(f"{dtype}: plain")
    with plain_pytorch():
        plain, plain_logits = _answer(subject, model, new_tokens)
    begin(f"{dtype}: accelerated")
    try:
        tegula.accelerate(model, quantize=quantize)
    except (RuntimeError, ValueError) as error:
        raise CommandError(str(error)) from error
    accelerated, logits = _answer(subject, model, new_tokens)
    replaced = len(tegula.acceleration_report(model).replaced)

    pairs = zip(plain.tokens, accelerated.tokens, strict=False)
    equal = sum(itertools.takewhile(bool, (ours == theirs for ours, theirs in pairs)))
    # Past the first token that differs, the two models are reading different texts.
    got, want = logits[: equal + 1].double(), plain_logits[: equal + 1].double()
    relative_error = float((got - want).norm() / want.norm())
    # What quantisation costs depends on the model, so it is shown and not judged.
    agrees = math.isfinite(relative_error) if quantize else relative_error <= _TOLERANCES[dtype]
    return Comparison(dtype, plain, accelerated, replaced, equal, relative_error, agrees)


@torch.inference_mode()
def _answer(subject: Subject, model: Any, new_tokens: int) -> tuple[Answer, Tensor]:
    """Generates twice, since the first run pays for page faults and PyTorch's choice of kernels."""
    generate = _generate_from_stack if isinstance(model, seeded.DeltaStack) else _generate
    prompt_seconds, token_seconds = [], []
    for _ in range(2):
        clock = Clock()
        tokens, logits = generate(model, subject.prompt, new_tokens, clock)
        first, *rest = (end - start for start, end in itertools.pairwise(clock.times))
        prompt_seconds.append(first)
        token_seconds.append(statistics.median(rest))
    text = None if subject.tokenizer is None else subject.tokenizer.decode(tokens, skip_special_tokens=True)
    return Answer(tokens, text, subject.prompt.shape[1] / min(prompt_seconds), 1 / min(token_seconds)), logits


def _generate(model: Any, prompt: Tensor, new_tokens: int, clock: Clock) -> tuple[list[int], Tensor]:
    result = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        num_beams=1,
        min_new_tokens=2,  # The second token gives the rate of generation.
        max_new_tokens=new_tokens,
        streamer=clock,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences[0, prompt.shape[1] :].tolist(), torch.cat(result.logits)


def _generate_from_stack(model: Any, prompt: Tensor, new_tokens: int, clock: Clock) -> tuple[list[int], Tensor]:
    step, ids, logits = functools.partial(model, states={}), prompt, []
    clock.put(ids)
    for _ in range(new_tokens):
        logits.append(step(ids))
        ids = logits[-1].argmax(-1, keepdim=True)
        clock.put(ids)
    return [int(row.argmax()) for row in logits], torch.cat(logits)


def _print_comparisons(
    machine: dict[str, Any], subject: Subject, comparisons: list[Comparison], quantize: str | None
) -> None:
    table = new_table(["Type", "Tokens a second"], ["PyTorch", "Tegula", "Speed-up"])
    lines = []
    for each in comparisons:
        plain, ours = each.plain, each.accelerated
        for phase, before, after in (
            (f"prompt of {subject.prompt.shape[1]}", plain.prompt_tokens_per_second, ours.prompt_tokens_per_second),
            ("generation", plain.generated_tokens_per_second, ours.generated_tokens_per_second),
        ):
            table.add_row(each.dtype, phase, f"{before:.1f}", f"{after:.1f}", f"{after / before:.2f}x")
        share = "all" if plain.tokens == ours.tokens else f"the first {each.equal_tokens} of"
        lines.append(
            f"{each.dtype}: {share} {len(plain.tokens)} greedy tokens are equal; "
            f"the logits differ by {each.logits_error:.1e} of their norm."
        )
    for each in comparisons:
        if each.accelerated.text is not None:
            lines += ["", f"Tegula, {each.dtype}:", each.accelerated.text]
            if each.plain.text is not None and each.plain.text != each.accelerated.text:
                lines += ["", f"PyTorch, {each.dtype}:", each.plain.text]
    if subject.note:
        lines += ["", subject.note]
    title = f"{subject.title}: {comparisons[0].modules_replaced} modules accelerated"
    if quantize:
        title += f", with {quantize} weights"
    setting = f"{machine['cpu']}, {machine['threads']} threads, {machine['instruction_set']}"
    print_report(title, machine["gpu"]["name"] if "gpu" in machine else setting, "", table, "", *lines)
