#pragma once

// One token of an attention layer, in two calls, between which transformers extends its cache.

#include <cmath>

#include "attention/attend/kernel.h"
#include "attention/attend/op_checks.h"
#include "core/number_text.h"
#include "layers/decode_step/projections.h"
#include "norm/rms_norm/kernel.h"
#include "position/rotary/kernel.h"

namespace tegula::bridge {

// What happens to a head of queries or keys after its projection. Each part is optional.
struct HeadSteps {
  TensorView norm{};
  float eps = 0, weight_offset = 0;
  TensorView cos{}, sin{};
};

// From [B, 1, H, d] to a new tensor [B, H, 1, d]. There must be something to do.
inline Tensor finish_heads(Scratch& scratch, TensorView heads, const HeadSteps& steps) {
  const Index batch = heads.sizes[0], count = heads.sizes[2], width = heads.sizes[3];
  Tensor result = Call::empty({batch, count, 1, width}, heads.dtype);
  const TensorView out = Call::view(result).transposed(1, 2);
  if (steps.norm) {
    const TensorView normed =
        steps.cos ? as_heads(temporary(scratch, heads.dtype, batch, count * width), 0, count, width) : out;
    Call::launch(rms_norm, {heads, {}, steps.norm, normed, steps.eps, steps.weight_offset});
    heads = normed;
  }
  if (steps.cos) Call::launch(apply_rotary, {heads, steps.cos, steps.sin, {}, out});
  return result;
}

inline Tensor project_heads(Scratch& scratch, const TensorView& x, const Weight& weight, Index width,
                            const HeadSteps& steps) {
  const Index batch = x.sizes[0], count = weight.out_features / width;
  if (steps.norm || steps.cos)
    return finish_heads(scratch, as_heads(project(scratch, x, weight), 0, count, width), steps);
  Tensor result = Call::empty({batch, count, 1, width}, x.dtype);
  weight.multiply(x, TensorView::contiguous(Call::view(result).data, x.dtype, {batch, weight.out_features}));
  return result;
}

// transformers' tables, [B or 1, 1, R], hold each angle twice.
inline TensorView half_of_table(Call& call, const char* name, const OptionalTensor& table, Index batch,
                                Index head_dim) {
  if (!table) return {};
  call.expect_floats(name, *table);
  if (table->dim() != 3 || (table->size(0) != 1 && table->size(0) != batch) || table->size(1) != 1 ||
      table->size(2) > head_dim) {
    call.refuse(name, "[B or 1, 1, R], and no wider than a head", to_text(shape_of(*table)));
  }
  TensorView view = Call::view(table);
  view.sizes[2] /= 2;
  if (view.sizes[0] == 1) view.strides[0] = 0;
  return view;
}

// Returns q, k and v as [B, heads, 1, head_dim]. A gated layer projects each query with a gate behind it, and that
// whole projection, [B, 1, H, 2 head_dim], comes fourth.
inline std::vector<Tensor> attention_inputs_step(const Tensor& x, const Tensor& q_weight, const Tensor& k_weight,
                                                 const Tensor& v_weight, const OptionalTensor& q_bias,
                                                 const OptionalTensor& k_bias, const OptionalTensor& v_bias,
                                                 const OptionalTensor& q_norm, const OptionalTensor& k_norm,
                                                 const OptionalTensor& cos, const OptionalTensor& sin, Index head_dim,
                                                 bool is_gated, double eps, double weight_offset,
                                                 const Shape& packing) {
  Call call("attention_inputs_step");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[B, 1, D]");
  const Index batch = x.size(0), width = x.size(2);
  call.expect_shape("x", x, {batch, 1, width});
  if (head_dim < 1) call.refuse("head_dim", "at least 1", std::to_string(head_dim));

  Weights weights(call, packing);
  const Weight to_q = weights.with_bias(weights.next("q_weight", q_weight, width), "q_bias", q_bias);
  const Weight to_k = weights.with_bias(weights.next("k_weight", k_weight, width), "k_bias", k_bias);
  const Weight to_v = weights.with_bias(weights.next("v_weight", v_weight, width, to_k.out_features), "v_bias", v_bias);
  if (to_q.out_features % head_dim != 0 || (is_gated && to_q.out_features / head_dim % 2 != 0)) {
    call.refuse("q_weight", "of whole heads", to_text({to_q.out_features, width}));
  }
  if (to_k.out_features % head_dim != 0) call.refuse("k_weight", "of whole heads", to_text({to_k.out_features, width}));
  call.expect_floats("q_norm", q_norm, {head_dim});
  call.expect_floats("k_norm", k_norm, {head_dim});
  if (!(eps >= 0)) call.refuse("eps", "at least 0", number_text(eps));
  if (is_gated && !q_norm) call.refuse("q_norm", "given for a gated layer", "None");
  if (cos.has_value() != sin.has_value()) call.refuse(cos ? "sin" : "cos", "given with the other table", "None");
  HeadSteps steps{Call::view(k_norm), static_cast<float>(eps), static_cast<float>(weight_offset),
                  half_of_table(call, "cos", cos, batch, head_dim), half_of_table(call, "sin", sin, batch, head_dim)};
  if (cos && sin) call.expect_shape("sin", *sin, shape_of(*cos));

  Scratch scratch;
  const TensorView rows = Call::view(x).select(1, 0);
  const Tensor k = project_heads(scratch, rows, to_k, head_dim, steps);
  const Tensor v = project_heads(scratch, rows, to_v, head_dim, {});
  steps.norm = Call::view(q_norm);
  if (!is_gated) return {project_heads(scratch, rows, to_q, head_dim, steps), k, v};

  const Tensor with_gates = Call::empty({batch, 1, to_q.out_features / head_dim / 2, 2 * head_dim}, rows.dtype);
  TensorView queries = Call::view(with_gates);
  to_q.multiply(rows, TensorView::contiguous(queries.data, rows.dtype, {batch, to_q.out_features}));
  queries.sizes[3] = head_dim;
  return {finish_heads(scratch, queries, steps), k, v, with_gates};
}

// Attention of q [B, H, 1, d] on k and v [B, Hkv, S, d], and then the output projection: [B, 1, D].
inline Tensor attention_output_step(const Tensor& q, const Tensor& k, const Tensor& v, const OptionalTensor& attn_mask,
                                    double scale, const Tensor& weight, const OptionalTensor& bias,
                                    const Shape& packing) {
  Call call("attention_output_step");
  call.expect_floats("q", q);
  call.expect_layout("q", q, "[B, H, 1, d]");
  const Index batch = q.size(0), heads = q.size(1), head_dim = q.size(3);
  call.expect_shape("q", q, {batch, heads, 1, head_dim});
  call.expect_floats("k", k);
  call.expect_layout("k", k, "[B, Hkv, S, d]");
  call.expect_shape("k", k, {batch, k.size(1), k.size(2), head_dim});
  if (k.size(1) == 0 || heads % k.size(1) != 0) {
    call.refuse("k", "of a number of heads that divides q's " + std::to_string(heads), to_text(shape_of(k)));
  }
  call.expect_floats("v", v, shape_of(k));
  if (!std::isfinite(static_cast<float>(scale))) call.refuse("scale", "finite", std::to_string(scale));
  Weights weights(call, packing);
  const Weight to_out = weights.with_bias(weights.next("weight", weight, heads * head_dim), "bias", bias);

  Scratch scratch;
  const TensorView read = temporary(scratch, Call::dtype_of(q), batch, heads * head_dim);
  const AttentionParams params{
      .op = call.op(),
      .q = Call::view(q).transposed(1, 2),
      .k = Call::view(k).transposed(1, 2),
      .v = Call::view(v).transposed(1, 2),
      .mask = attn_mask ? mask_view(call, *attn_mask, {batch, heads, 1, k.size(2)}, false) : TensorView{},
      .out = as_heads(read, 0, heads, head_dim),
      .lse = temporary(scratch, DType::f32, batch, heads).unsqueezed(1),
      .scale = static_cast<float>(scale)};
  Tensor out = Call::empty({batch, 1, to_out.out_features}, read.dtype);
  Call::launch(attend, params);
  to_out.multiply(read, Call::view(out).select(1, 0));
  return out;
}

}  // namespace tegula::bridge
