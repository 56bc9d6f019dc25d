"""From Triton's front end to a library. Only this, _device.py and _launcher.py depend on its release."""

import functools
import hashlib
import os
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import Language

from tegula._compiler import CompileError, find_compiler
from tegula.triton import _ascend, _build, _library

_DEFAULTS: dict[str, Any] = {
    "num_warps": 4,
    "num_ctas": 1,
    "num_stages": 1,
    "warp_size": 1,
    "debug": False,
    "sanitize_overflow": True,
    "instrumentation_mode": "",
    "extern_libs": None,
    "enable_fp_fusion": False,
    "launch_cooperative_grid": False,
    "supported_fp8_dtypes": ("fp8e5", "fp8e4nv"),
    "deprecated_fp8_dot_operand_dtypes": (),
    # Every product is fp32 at least, whichever is asked for.
    "default_dot_input_precision": "ieee",
    "allowed_dot_input_precisions": ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6"),
    "max_num_imprecise_acc_default": 0,
    "backend_name": "cpu",
    "per_lane": False,
}
_OPTION_TYPES = (int, str, tuple, list, dict)
_PASSES = (
    passes.common.add_inliner,
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer,
    passes.common.add_canonicalizer,
    passes.ttir.add_combine,
    passes.ttir.add_reorder_broadcast,
    passes.common.add_cse,
    passes.ttir.add_triton_licm,
    passes.common.add_symbol_dce,
)

Stage = Callable[[Any, dict[str, Any]], Any]


class Options:
    """Kernels pass hints for GPUs, and Triton refuses any keyword that is not an attribute. So each becomes one."""

    arch: str
    debug: bool
    per_lane: bool

    def __init__(self, arch: str, given: dict[str, Any]) -> None:
        # A kernel's arguments come by here too, and a tensor among them may have an option's name.
        known = {name: value for name, value in given.items() if name in _DEFAULTS and isinstance(value, _OPTION_TYPES)}
        # Triton makes a named tuple of them.
        others = {name: None for name in given if not name.startswith("_") and name not in ("hash", "target")}
        vars(self).update(others | _DEFAULTS | known, arch=arch)

    def hash(self) -> str:
        return hashlib.sha256(repr([getattr(self, name) for name in ("arch", *_DEFAULTS)]).encode()).hexdigest()


@functools.cache
def _compiler_version(_variable: str | None) -> str:
    try:
        return repr(find_compiler())
    except CompileError:
        return ""  # Only a kernel that is not in Triton's cache needs one.


def architecture_of(target: Any) -> str:
    """Inductor makes a target of its own, which names none."""
    is_named = target.arch in _build.INSTRUCTION_SETS or target.arch in _ascend.ARCHITECTURES
    return str(target.arch) if is_named else _build.active_instruction_set()


def identity(arch: str) -> str:
    return f"{_build.own_digest()}-{arch}-{_compiler_version(os.environ.get('CXX'))}"


def _optimised(module: Any, _metadata: dict[str, Any]) -> Any:
    manager = ir.pass_manager(module.context)
    manager.enable_debug()
    for add_pass in _PASSES:
        add_pass(manager)
    manager.run(module, "make_ttir")
    return module


def generic_form(module: Any) -> str:
    """Python cannot ask for this form, but MLIR prints it for a module that does not verify."""
    builder = ir.builder(module.context)
    module.set_attr("sym_name", builder.get_string_attr("kernel"))
    module.set_attr("sym_visibility", builder.get_string_attr("invalid"))
    try:
        text = str(module.str())
    finally:
        module.set_attr("sym_visibility", builder.get_string_attr("public"))
    if '"builtin.module"()' not in text:
        raise CompileError("this release of Triton does not print TTIR in MLIR's generic form")
    return text


def stages(options: Options, language: Any) -> dict[str, Stage]:
    if language not in (None, Language.TRITON):
        raise CompileError("Gluon kernels are written for one kind of GPU, and cannot run on the CPU")

    def described(metadata: dict[str, Any], kernel: _library.Kernel | _library.AscendKernel, shared: int) -> str:
        facts = {name: value for name, value in kernel._asdict().items() if name != "source"}
        metadata.update(name=kernel.name, shared=max(shared, 1), tegula=facts)
        return kernel.source

    def to_cpp(module: Any, metadata: dict[str, Any]) -> str:
        kernel = _library.translate(generic_form(module), _build.lanes(options.arch), optimise=not options.per_lane)
        return described(metadata, kernel, kernel.arena_bytes)

    def to_pto(module: Any, metadata: dict[str, Any]) -> str:
        kernel = _ascend.translate(generic_form(module), options.arch)
        return described(metadata, kernel, kernel.ub_bytes)

    def to_ascend_binary(source: str, _metadata: dict[str, Any]) -> bytes:
        return _ascend.binary_of(source, options.arch)

    def to_library(source: str, metadata: dict[str, Any]) -> bytes:
        try:
            return _build.build(source, options.arch)
        except CompileError as error:
            raise CompileError(f"{metadata['tegula']['location']}: kernel {metadata['name']}: {error}") from None

    if options.arch in _ascend.ARCHITECTURES:
        return {"ttir": _optimised, "cpp": to_pto, "so": to_ascend_binary}
    return {"ttir": _optimised, "cpp": to_cpp, "so": to_library}
