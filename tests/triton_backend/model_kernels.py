"""The kernels that models are made of, as their users would write them."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < count) + tl.load(y + at, mask=at < count), mask=at < count)


@triton.jit
def softmax_kernel(x, out, stride, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * stride + col, mask=col < width, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * width + col, weights / tl.sum(weights, 0), mask=col < width)


@triton.jit
def layer_norm_kernel(x, weight, bias, out, width, BLOCK: tl.constexpr):
    x += tl.program_id(0) * width
    out += tl.program_id(0) * width
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        sums += tl.load(x + col, mask=col < width, other=0).to(tl.float32)
    mean = tl.sum(sums, 0) / width
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        centred = tl.where(col < width, tl.load(x + col, mask=col < width) - mean, 0)
        squares += centred * centred
    scale = 1 / tl.sqrt(tl.sum(squares, 0) / width + 1e-5)
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        inside = col < width
        normed = (tl.load(x + col, mask=inside) - mean) * scale
        tl.store(out + col, normed * tl.load(weight + col, mask=inside) + tl.load(bias + col, mask=inside), mask=inside)


@triton.jit
def matmul_kernel(a, b, bias, out, m, n, k, b_rows, b_cols, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, cols = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    terms = tl.arange(0, K)
    left, right = a + rows[:, None] * k + terms[None, :], b + terms[:, None] * b_rows + cols[None, :] * b_cols
    total = tl.zeros((M, N), tl.float32)
    for done in range(0, k, K):
        first = tl.load(left, mask=(rows[:, None] < m) & (terms[None, :] < k - done), other=0)
        total = tl.dot(first, tl.load(right, mask=(terms[:, None] < k - done) & (cols[None, :] < n), other=0), total)
        left += K
        right += K * b_rows
    total = tl.maximum(total + tl.load(bias + cols, mask=cols < n)[None, :], 0)
    tl.store(out + rows[:, None] * n + cols[None, :], total, mask=(rows[:, None] < m) & (cols[None, :] < n))


@triton.jit
def attention_kernel(q, k, v, out, length, scale, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    head, rows, channels = tl.program_id(1) * length * D, tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, D)
    own = head + rows[:, None] * D + channels[None, :]
    queries = tl.load(q + own, mask=rows[:, None] < length, other=0)
    highest, total = tl.full([M], -float("inf"), tl.float32), tl.zeros([M], tl.float32)
    mixed = tl.zeros([M, D], tl.float32)
    for start in range(0, tl.minimum(length, (tl.program_id(0) + 1) * M), N):
        cols = start + tl.arange(0, N)
        theirs = head + cols[:, None] * D + channels[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(k + theirs, mask=cols[:, None] < length, other=0))) * scale
        scores = tl.where(rows[:, None] >= cols[None, :], scores, -float("inf"))
        raised = tl.maximum(highest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - raised[:, None]), tl.exp(highest - raised)
        values = tl.load(v + theirs, mask=cols[:, None] < length, other=0)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * decay[:, None])
        highest, total = raised, total * decay + tl.sum(weights, 1)
    tl.store(out + own, mixed / total[:, None], mask=rows[:, None] < length)


def add(x, y, block=1024):
    out = torch.empty_like(x)
    return out, add_kernel[(triton.cdiv(len(x), block),)](x, y, out, len(x), block)


def softmax(x):
    out = x.new_empty(x.shape)
    softmax_kernel[(len(x),)](x, out, x.stride(0), x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


def layer_norm(x, weight, bias):
    out = torch.empty_like(x)
    layer_norm_kernel[(len(x),)](x, weight, bias, out, x.shape[1], 256)
    return out


def relu_of_product(a, b, bias, tiles=(64, 64, 32)):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    matmul_kernel[(triton.cdiv(m, tiles[0]), triton.cdiv(n, tiles[1]))](a, b, bias, out, m, n, k, *b.stride(), *tiles)
    return out


def causal_attention(q, k, v):
    (heads, length, width), out = q.shape, torch.empty_like(q)
    attention_kernel[(triton.cdiv(length, 64), heads)](q, k, v, out, length, width**-0.5, width, 64, 32)
    return out
