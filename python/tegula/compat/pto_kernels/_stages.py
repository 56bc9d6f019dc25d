"""The stages of the gated delta rule (GDN), and of KDA, which has a gate for each key channel.

T counts the tokens of all N sequences, and NC their chunks of up to C. There are H value heads of width V, and HK key
heads of width K; HK divides H. Formulas are for one chunk and head, whose tokens i and j count.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from tegula._operator import native, refuse
from tegula.compat.pto_kernels._conventions import ABSENT, fake_in_fp32, native_on_sequences, unless_absent
from tegula.compat.pto_kernels._stages_plain import PlainStages

_CHUNK = 128


def _by_token(x: Tensor) -> Tensor:
    """From [H, T] or [H, T, D] to [T, H, D]."""
    return x.T[..., None] if x.dim() == 2 else x.transpose(0, 1)


def _fake_gdn_scores(K: Tensor, Beta: Tensor, G: Tensor, Msk: Tensor, *_: Any, **__: Any) -> Tensor:
    return K.new_empty(*Beta.T.shape, Msk.shape[0])


def _fake_kda_scores(K: Tensor, G_cs: Tensor, Beta: Tensor, *_: Any, chunk_size: int = _CHUNK, **__: Any) -> Tensor:
    return K.new_empty(*Beta.T.shape, chunk_size)


def _fake_wy(K: Tensor, V: Tensor, *_: Any, **__: Any) -> list[Tensor]:
    return [K.new_empty(*V.shape[:2], K.shape[2]), K.new_empty(V.shape)]


def _fake_output(Q: Tensor, K: Tensor, V: Tensor, *_: Any, **__: Any) -> Tensor:
    return Q.new_empty(V.shape)


def _required(name: str, **sizes: int | None) -> tuple[int | None, ...]:
    """Under torch.compile the results' shapes are needed before the kernel's checks run."""
    for argument, size in sizes.items():
        if size is None:
            refuse(name, argument, "given", None)
    return tuple(sizes.values())


def _state_stage(name: str, by_token: Callable[[Tensor], Tensor]) -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
    """Both rules have one schema, which ends with chunk_size, initial_state and output_final_state."""

    def fake(K: Tensor, W: Tensor, U: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
        _sums, _cu_seqlens, batch_size, _seq_len, total_chunks, *_, output_final_state = rest
        state = (*W.shape[1:], U.shape[2])
        final = K.new_empty(batch_size if output_final_state else 0, *state)
        return K.new_empty(total_chunks, *state), K.new_empty(U.shape), final

    @native(name, fake=fake)
    def stage(K: Tensor, W: Tensor, U: Tensor, G: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
        cu_seqlens, batch_size, seq_len, total_chunks, chunk_size, initial_state, output_final_state = rest
        stages = PlainStages(name, U, chunk_size, batch_size, seq_len, cu_seqlens)
        stages.expect_chunks("total_chunks", total_chunks)
        states, corrected, final = stages.states(by_token(K), W, U, _by_token(G), initial_state)
        return states.to(K.dtype), corrected.to(K.dtype), (final if output_final_state else final[:0]).to(K.dtype)

    return stage


_gdn_states = _state_stage("pto_chunk_h", lambda keys: keys)
_kda_states = _state_stage("pto_kda_chunk_h", _by_token)


@native_on_sequences("pto_gdn_chunk_cumsum", fake=fake_in_fp32)
def pto_gdn_chunk_cumsum(
    g: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None = ABSENT, *, chunk_size: int = _CHUNK
) -> Tensor:
    """Returns G [T, H] in fp32, the running sum of the gates g [T, H] within each chunk. Later stages take G.T."""
    return PlainStages("pto_gdn_chunk_cumsum", g, chunk_size, batch_size, seq_len, cu_seqlens).cumsum(g)


@native_on_sequences("pto_gdn_scaled_dot_kkt", fake=_fake_gdn_scores)
def pto_gdn_scaled_dot_kkt(
    K: Tensor, Beta: Tensor, G: Tensor, Msk: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None = ABSENT
) -> Tensor:
    """Returns L [T, H, C], with L(i, j) = Msk(i, j) beta(i) (k(i) . k(j)) exp(G(i) - G(j)).

    K is [T, HK, K], and Beta and G are [H, T]. For the delta rule, Msk [C, C] has ones strictly below its diagonal.
    """
    stages = PlainStages("pto_gdn_scaled_dot_kkt", G.T, len(Msk), batch_size, seq_len, cu_seqlens)
    return stages.scores(K, _by_token(G), _by_token(Beta), Msk).to(K.dtype)


@native_on_sequences("pto_gdn_wy_fast", fake=_fake_wy)
def pto_gdn_wy_fast(
    K: Tensor,
    V: Tensor,
    Beta: Tensor,
    G: Tensor,
    A: Tensor,
    batch_size: int,
    seq_len: int,
    cu_seqlens: Tensor | None = ABSENT,
) -> list[Tensor]:
    """Returns [W, U]: each chunk's A times beta exp(G) K, [T, H, K], and its A times beta V, [T, H, V].

    K is [T, HK, K], V is [T, H, V], and Beta and G are [H, T]. For the delta rule, A [T, H, C] is the inverse of I + L.
    """
    stages = PlainStages("pto_gdn_wy_fast", V, A.shape[2], batch_size, seq_len, cu_seqlens)
    return [x.to(K.dtype) for x in stages.wy(K, V, _by_token(G), _by_token(Beta), A)]


def pto_chunk_h(
    K: Tensor,
    W: Tensor,
    U: Tensor,
    G: Tensor,
    cu_seqlens: Tensor | None = ABSENT,
    batch_size: int | None = None,
    seq_len: int | None = None,
    total_chunks: int | None = None,
    *,
    chunk_size: int = _CHUNK,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Carries GDN's state through the chunks. batch_size, seq_len and total_chunks (NC) are required.

    K is [T, HK, K], W and U come from `pto_gdn_wy_fast`, G is [H, T], and initial_state is [N, H, K, V].

    Returns:
        The state S that each chunk receives, [NC, H, K, V]; V_new = U - W S, [T, H, V]; and each sequence's last state.
    """
    sizes = _required("pto_chunk_h", batch_size=batch_size, seq_len=seq_len, total_chunks=total_chunks)
    return _gdn_states(K, W, U, G, unless_absent(cu_seqlens), *sizes, chunk_size, initial_state, True)


@native_on_sequences("pto_gdn_chunk_o", fake=_fake_output)
def pto_gdn_chunk_o(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    S: Tensor,
    G: Tensor,
    Msk: Tensor,
    batch_size: int,
    seq_len: int,
    cu_seqlens: Tensor | None = ABSENT,
) -> Tensor:
    """Returns O [T, H, V], with O(i) = exp(G(i)) S'q(i) + sum over j of Msk(i, j) (q(i) . k(j)) exp(G(i) - G(j)) v(j).

    Q, already scaled, and K are [T, HK, K], and G is [H, T]. V is `pto_chunk_h`'s V_new, and S its states, flattened to
    [NC * H, K, V]. For the delta rule, Msk [C, C] has ones on and below its diagonal. Above it, decays are at most 1.
    """
    stages = PlainStages("pto_gdn_chunk_o", V, len(Msk), batch_size, seq_len, cu_seqlens)
    count = len(S) // max(len(G), 1)
    stages.expect_chunks("S", count)
    return stages.output(Q, K, V, S.unflatten(0, (count, len(G))), _by_token(G), Msk).to(Q.dtype)


@native_on_sequences("pto_kda_gate_cumsum", fake=fake_in_fp32)
def pto_kda_gate_cumsum(
    g: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None = ABSENT, *, chunk_size: int = _CHUNK
) -> Tensor:
    """Returns G [T, H, K] in fp32, the running sum of the gates g within each chunk. Later stages take [H, T, K]."""
    return PlainStages("pto_kda_gate_cumsum", g, chunk_size, batch_size, seq_len, cu_seqlens).cumsum(g)


@native_on_sequences("pto_kda_kkt", fake=_fake_kda_scores)
def pto_kda_kkt(
    K: Tensor,
    G_cs: Tensor,
    Beta: Tensor,
    batch_size: int,
    seq_len: int,
    cu_seqlens: Tensor | None = ABSENT,
    *,
    chunk_size: int = _CHUNK,
) -> Tensor:
    """Returns L [T, H, C], with L(i, j) = beta(i) k(i) . (exp(G(i) - G(j)) k(j)) for j < i, and 0 elsewhere.

    K is [HK, T, K], G_cs is [H, T, K], and Beta is [H, T].
    """
    stages = PlainStages("pto_kda_kkt", Beta.T, chunk_size, batch_size, seq_len, cu_seqlens)
    return stages.scores(_by_token(K), _by_token(G_cs), _by_token(Beta), None).to(K.dtype)


@native_on_sequences("pto_kda_wy", fake=lambda *args, **kwargs: tuple(reversed(_fake_wy(*args, **kwargs))))
def pto_kda_wy(
    K: Tensor,
    V: Tensor,
    G: Tensor,
    Beta: Tensor,
    INV: Tensor,
    batch_size: int,
    seq_len: int,
    cu_seqlens: Tensor | None = ABSENT,
) -> tuple[Tensor, Tensor]:
    """Returns (U, W), which `pto_gdn_wy_fast` describes and gives in the other order.

    K is [HK, T, K], V is [T, H, V], G is [H, T, K], Beta is [H, T], and INV [T, H, C] is the inverse of I + L.
    """
    stages = PlainStages("pto_kda_wy", V, INV.shape[2], batch_size, seq_len, cu_seqlens)
    w, u = stages.wy(_by_token(K), V, _by_token(G), _by_token(Beta), INV)
    return u.to(K.dtype), w.to(K.dtype)


def pto_kda_chunk_h(
    K: Tensor,
    W: Tensor,
    U: Tensor,
    G: Tensor,
    cu_seqlens: Tensor | None = ABSENT,
    batch_size: int | None = None,
    seq_len: int | None = None,
    total_chunks: int | None = None,
    chunk_size: int = _CHUNK,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
) -> tuple[Tensor, ...]:
    """As `pto_chunk_h`, with K [HK, T, K] and G [H, T, K]. Returns (S, V_corr), and the last states too if asked."""
    sizes = _required("pto_kda_chunk_h", batch_size=batch_size, seq_len=seq_len, total_chunks=total_chunks)
    results = _kda_states(K, W, U, G, unless_absent(cu_seqlens), *sizes, chunk_size, initial_state, output_final_state)
    return results if output_final_state else results[:2]


@native_on_sequences("pto_kda_chunk_o", fake=_fake_output)
def pto_kda_chunk_o(
    Q: Tensor,
    K: Tensor,
    V_corr: Tensor,
    S: Tensor,
    G: Tensor,
    Mask: Tensor,
    cu_seqlens: Tensor | None = ABSENT,
    batch_size: int | None = None,
    seq_len: int | None = None,
    total_chunks: int | None = None,
) -> Tensor:
    """As `pto_gdn_chunk_o`, with a decay for each channel. batch_size, seq_len and total_chunks (NC) are required.

    Q and K are [HK, T, K], V_corr is [T, H, V], S is [NC, H, K, V], and G is [H, T, K].
    """
    assert batch_size is not None and seq_len is not None  # noqa: PT018 (the checks have seen to it)
    stages = PlainStages("pto_kda_chunk_o", V_corr, len(Mask), batch_size, seq_len, cu_seqlens)
    stages.expect_chunks("total_chunks", len(S))
    return stages.output(_by_token(Q), _by_token(K), V_corr, S, _by_token(G), Mask).to(Q.dtype)
