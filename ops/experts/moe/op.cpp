#include <cmath>
#include <limits>

#include "experts/moe/kernel.h"
#include "matmul/linear/panels.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

using std::to_string;

// Ids and rows are int32.
constexpr Index kMostIndices = std::numeric_limits<std::int32_t>::max();

void expect_within(const Call& call, const char* name, Index value, Index least, Index most) {
  if (value < least || value > most) {
    call.refuse(name, "from " + to_string(least) + " to " + to_string(most), to_string(value));
  }
}

std::tuple<Tensor, Tensor> moe_topk(const Tensor& logits, Index k, const std::string& scoring, bool renormalize,
                                    Index num_groups, std::optional<Index> topk_groups,
                                    const OptionalTensor& score_bias, double route_scale) {
  Call call("moe_topk");
  call.expect_floats("logits", logits);
  call.expect_layout("logits", logits, "[..., E]");
  Shape shape = shape_of(logits);
  const Index experts = shape.back();
  if (experts > kMostIndices / 2) call.refuse("logits", "of fewer than 2^30 experts", to_text(shape));
  if (scoring != "softmax" && scoring != "sigmoid") {
    call.refuse("scoring", "'softmax' or 'sigmoid'", '\'' + scoring + '\'');
  }
  if (num_groups < 1 || experts % num_groups != 0) {
    call.refuse("num_groups", "a divisor of the " + to_string(experts) + " experts", to_string(num_groups));
  }
  const Index kept = topk_groups.value_or(num_groups);
  expect_within(call, "topk_groups", kept, 1, num_groups);
  expect_within(call, "k", k, 0, experts / num_groups * kept);
  call.expect_floats("score_bias", score_bias, {experts});
  if (!std::isfinite(route_scale)) call.refuse("route_scale", "finite", to_string(route_scale));

  shape.back() = k;
  Tensor weights = Call::empty(shape, DType::f32);
  Tensor ids = Call::empty(shape, DType::i32);
  Call::launch(tegula::moe_topk, {call.rows(logits, 1), Call::view(score_bias), call.rows(weights, 1),
                                  call.rows(ids, 1), scoring == "softmax" ? Scoring::softmax : Scoring::sigmoid,
                                  renormalize, num_groups, kept, static_cast<float>(route_scale)});
  return {weights, ids};
}

std::tuple<Tensor, Tensor, Tensor> moe_sort(const Tensor& topk_ids, Index num_experts) {
  Call call("moe_sort");
  call.expect_integers("topk_ids", topk_ids);
  call.expect_layout("topk_ids", topk_ids, "[T, k]");
  if (topk_ids.numel() > kMostIndices) {
    call.refuse("topk_ids", "of fewer than 2^31 elements", to_text(shape_of(topk_ids)));
  }
  expect_within(call, "num_experts", num_experts, 0, kMostIndices);
  Tensor tokens = Call::empty({topk_ids.numel()}, DType::i32);
  Tensor rows = Call::empty(shape_of(topk_ids), DType::i32);
  Tensor offs = Call::empty({num_experts}, DType::i32);
  Call::launch(tegula::moe_sort, {Call::view(topk_ids), Call::view(tokens), Call::view(rows), Call::view(offs)});
  return {tokens, rows, offs};
}

Tensor moe_expand(const Tensor& x, const Tensor& tokens) {
  Call call("moe_expand");
  call.expect_dense("x", x);
  if (Call::dtype_of(x) != DType::i8) call.expect_floats("x", x);
  call.expect_layout("x", x, "[T, H]");
  call.expect_integers("tokens", tokens);
  call.expect_layout("tokens", tokens, "[R]");
  Tensor out = Call::empty({tokens.size(0), x.size(1)}, Call::dtype_of(x));
  Call::launch(tegula::moe_expand, {Call::view(x), Call::view(tokens), Call::view(out)});
  return out;
}

Tensor moe_combine(const Tensor& y, const Tensor& topk_weights, const Tensor& rows, const OptionalTensor& residual) {
  Call call("moe_combine");
  call.expect_floats("y", y);
  call.expect_layout("y", y, "[R, H]");
  call.expect_floats("topk_weights", topk_weights);
  call.expect_layout("topk_weights", topk_weights, "[T, k]");
  call.expect_integers("rows", rows);
  call.expect_shape("rows", rows, shape_of(topk_weights));
  const Shape shape{rows.size(0), y.size(1)};
  call.expect_floats("residual", residual, shape);
  Tensor out = Call::empty(shape, Call::dtype_of(y));
  Call::launch(tegula::moe_combine,
               {Call::view(y), Call::view(topk_weights), Call::view(rows), Call::view(residual), Call::view(out)});
  return out;
}

// Returns [E, N, K]. `packing` is empty for a plain weight, and N, K and the group size for panels.
Shape check_experts(Call& call, const char* name, const char* layout, const Tensor& weight, const Shape& packing) {
  if (packing.empty()) {
    call.expect_floats(name, weight);
    call.expect_layout(name, weight, layout);
    return shape_of(weight);
  }
  call.expect_dense(name, weight);
  if (packing.size() != 3 || weight.dim() == 0) call.refuse(name, layout, "the packing " + to_text(packing));
  expect_panels(call, name, weight, {weight.size(0)}, packing[0], packing[1], packing[2]);
  return {weight.size(0), packing[0], packing[1]};
}

Tensor fused_moe(const Tensor& x, const Tensor& w1, const Tensor& w2, const Tensor& topk_weights,
                 const Tensor& topk_ids, const Shape& w1_packing, const Shape& w2_packing, Index first_expert,
                 std::optional<Index> num_experts, std::optional<torch::headeronly::ScalarType> out_dtype) {
  Call call("fused_moe");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., H]");
  const Shape shape = shape_of(x);
  const Index width = shape.back();

  const Shape first = check_experts(call, "w1", "[E, 2 I, H]", w1, w1_packing);
  if (first[1] % 2 != 0 || first[2] != width) {
    call.refuse("w1", "[E, 2 I, " + to_string(width) + "] to match x", to_text(first));
  }
  const Index experts = first[0];
  const Index inner = first[1] / 2;
  const Shape second = check_experts(call, "w2", "[E, H, I]", w2, w2_packing);
  if (const Shape wanted{experts, width, inner}; second != wanted) {
    call.refuse("w2", to_text(wanted) + " to match w1", to_text(second));
  }

  call.expect_floats("topk_weights", topk_weights);
  call.expect_layout("topk_weights", topk_weights, "[..., k]");
  Shape choices = shape;
  choices.back() = topk_weights.size(-1);
  call.expect_shape("topk_weights", topk_weights, choices);
  call.expect_integers("topk_ids", topk_ids);
  call.expect_shape("topk_ids", topk_ids, choices);
  const Index all_experts = num_experts.value_or(experts);
  if (all_experts < experts) call.refuse("num_experts", "at least " + to_string(experts), to_string(all_experts));
  expect_within(call, "first_expert", first_expert, 0, all_experts - experts);

  Tensor out = Call::empty(shape, out_dtype ? call.float_type("out_dtype", *out_dtype) : Call::dtype_of(x));
  const auto view = [](const Tensor& weight, const Shape& packing) {
    return ExpertWeights{Call::view(weight), packing.empty() ? 0 : packing[2]};
  };
  Call::launch(tegula::fused_moe,
               {call.rows(x, 1), view(w1, w1_packing), view(w2, w2_packing), call.rows(topk_weights, 1),
                call.rows(topk_ids, 1), call.rows(out, 1), inner, all_experts, first_expert});
  return out;
}

TEGULA_OPERATOR(moe_topk,
                "(Tensor logits, int k, str scoring, bool renormalize, int num_groups, int? topk_groups, "
                "Tensor? score_bias, float route_scale) -> (Tensor, Tensor)");
TEGULA_OPERATOR(moe_sort, "(Tensor topk_ids, int num_experts) -> (Tensor, Tensor, Tensor)");
TEGULA_OPERATOR(moe_expand, "(Tensor x, Tensor tokens) -> Tensor");
TEGULA_OPERATOR(moe_combine, "(Tensor y, Tensor topk_weights, Tensor rows, Tensor? residual=None) -> Tensor");
TEGULA_OPERATOR(fused_moe,
                "(Tensor x, Tensor w1, Tensor w2, Tensor topk_weights, Tensor topk_ids, int[] w1_packing, "
                "int[] w2_packing, int first_expert, int? num_experts, ScalarType? out_dtype) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
