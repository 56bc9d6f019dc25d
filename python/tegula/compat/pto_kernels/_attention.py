"""The attention of pto-kernels."""

import torch
from torch import Tensor

from tegula._attention import attend_dense
from tegula._operator import refuse

_NAME = "pto_flash_attention"


def pto_flash_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, qk_preload: int = 4) -> Tensor:
    """Returns softmax(q k' / sqrt(D)) v in fp32, for q [B, H, Sq, D], and k and v [B, Hkv, Sk, D].

    With causal, query i sees the keys up to i, whatever Sq and Sk are. qk_preload is a hint for an NPU, from 2 to 8.
    """
    for name, x in dict(q=q, k=k, v=v).items():
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.dim() != 4:
            refuse(_NAME, name, "a dense [B, H, S, D]", list(x.shape) if isinstance(x, Tensor) else repr(x))
    if v.shape[:3] != k.shape[:3] and q.shape[1] % max(k.shape[1], 1) == 0:
        refuse(_NAME, "v", f"like k, {list(k.shape)}", list(v.shape))
    if not (isinstance(qk_preload, int) and 2 <= qk_preload <= 8):
        refuse(_NAME, "qk_preload", "from 2 to 8", repr(qk_preload))

    # Without the keys that no query sees, the top left corner is a window's width from the bottom right one.
    keys = min(q.shape[2], k.shape[2]) if causal else k.shape[2]
    right = q.shape[2] - keys if causal else -1
    q = q.float() if q.dtype in (torch.float16, torch.bfloat16) else q
    q, k, v = q.transpose(1, 2), k[:, :, :keys].transpose(1, 2), v[:, :, :keys].transpose(1, 2)
    try:
        out, _ = attend_dense(q, k, v, False, None, -1, right, 0.0, None, None, None, None)
    except ValueError as error:
        raise ValueError(str(error).replace("tegula.flash_attention:", f"tegula.{_NAME}:")) from None
    return out.transpose(1, 2).contiguous()
