"""ONNX Runtime's LinearAttention operator, as a peer to time the delta rule against."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments

_MODEL = """
<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
delta_rule (float[B,T,Q] q, float[B,T,Q] k, float[B,T,W] v, float[B,H,K,V] state, float[B,T,H] g, float[B,T,H] beta)
    => (float[B,T,W] out, float[B,H,K,V] final) {{
  out, final = com.microsoft.LinearAttention
      <q_num_heads = {heads}, kv_num_heads = {heads}, update_rule = "gated_delta"> (q, k, v, state, g, beta)
}}
"""


def obstacle() -> str | None:
    """Why the comparison cannot be made here, if it cannot."""
    for package in ("onnxruntime", "onnx"):
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed"
    kernels = importlib.import_module("onnxruntime.capi._pybind_state").get_all_opkernel_def()
    if not any(kernel.op_name == "LinearAttention" and kernel.domain == "com.microsoft" for kernel in kernels):
        return "this onnxruntime has no LinearAttention"
    return None


def delta_rule_peers(arguments: Arguments) -> dict[str, Callable[[], Any]]:
    """The peer for a call with ungrouped heads and no options. There is none but for fp32, its only type on a CPU."""
    if arguments["v"].dtype != torch.float32 or obstacle():
        return {}
    runtime, parser = importlib.import_module("onnxruntime"), importlib.import_module("onnx.parser")
    batch, _, heads, value_width = arguments["v"].shape
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a call, as ours do, but must not take the cores while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = parser.parse_model(_MODEL.format(heads=heads)).SerializeToString()
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    state = arguments.get("initial_state", torch.zeros(batch, heads, arguments["k"].shape[-1], value_width))
    feed = {name: arguments[name].flatten(2).numpy() for name in ("q", "k", "v", "g", "beta")} | {
        "state": state.numpy()
    }

    def run() -> tuple[Tensor, Tensor]:
        out, final = map(torch.from_numpy, session.run(None, feed))
        return out.view_as(arguments["v"]), final

    return {"ONNX Runtime": run}
