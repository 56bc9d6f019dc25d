#include <cmath>
#include <tuple>

#include "attention/attend/kernel.h"
#include "attention/attend/op_checks.h"
#include "attention/paged_cache/op_checks.h"
#include "core/number_text.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

using Results = std::tuple<Tensor, Tensor>;

struct Options {
  bool causal;
  std::optional<double> softmax_scale;
  Index window_left, window_right;
  double softcap;
  const OptionalTensor& alibi_slopes;
};

// Packed tensors get a batch of one.
TensorView batched(const Tensor& tensor) {
  const TensorView view = Call::view(tensor);
  return view.rank == 3 ? view.unsqueezed(0) : view;
}

Index count_sequences(Call& call, const char* name, const Tensor& offsets) {
  call.expect_integers(name, offsets);
  if (offsets.dim() != 1 || offsets.size(0) == 0) call.refuse(name, "[N + 1]", to_text(shape_of(offsets)));
  return offsets.size(0) - 1;
}

// Returns the number of sequences.
Index check_queries(Call& call, const Tensor& q, const OptionalTensor& cu_seqlens_q) {
  call.expect_floats("q", q);
  call.expect_layout("q", q, cu_seqlens_q ? "[T, H, D]" : "[B, S, H, D]");
  return cu_seqlens_q ? count_sequences(call, "cu_seqlens_q", *cu_seqlens_q) : q.size(0);
}

void check_keys(const Call& call, const char* name, const Tensor& k, Index heads, const Tensor& q) {
  if (k.size(-1) != q.size(-1)) call.refuse(name, "as wide as q, " + std::to_string(q.size(-1)), to_text(shape_of(k)));
  if (heads == 0 ? q.size(-2) != 0 : q.size(-2) % heads != 0) {
    call.refuse(name, "of a number of heads that divides q's " + std::to_string(q.size(-2)), to_text(shape_of(k)));
  }
}

void check_values(const Call& call, const char* name, const Tensor& v, const Tensor& k) {
  Shape shape = shape_of(k);
  if (v.dim() > 0) shape.back() = v.size(-1);
  call.expect_shape(name, v, shape);
}

void apply_options(Call& call, AttentionParams& params, const Options& options, Index sequences) {
  const Index width = params.q.sizes[3];
  params.scale = static_cast<float>(options.softmax_scale.value_or(width > 0 ? 1 / std::sqrt(width) : 1));
  if (!std::isfinite(params.scale)) call.refuse("softmax_scale", "finite", std::to_string(params.scale));
  params.softcap = static_cast<float>(options.softcap);
  if (!(options.softcap == 0 || (params.softcap > 0 && std::isnormal(params.softcap)))) {
    call.refuse("softcap", "0, or positive and finite", number_text(options.softcap));
  }
  if (options.window_left < -1 || options.window_right < -1) {
    call.refuse("window_size", "two sizes from 0 up, or -1", to_text({options.window_left, options.window_right}));
  }
  params.window_left = options.window_left;
  params.window_right = options.causal ? 0 : options.window_right;
  if (const OptionalTensor& slopes = options.alibi_slopes) {
    call.expect_floats("alibi_slopes", *slopes);
    const Index heads = params.q.sizes[2];
    call.expect_shape("alibi_slopes", *slopes, slopes->dim() == 2 ? Shape{sequences, heads} : Shape{heads});
    params.alibi_slopes = slopes->dim() == 2 ? Call::view(slopes) : Call::view(slopes).unsqueezed(0);
  }
}

Results launch(AttentionParams& params, const Tensor& q) {
  Shape shape = shape_of(q);
  shape.back() = params.v.sizes[3];
  const Tensor out = Call::empty(shape, params.q.dtype);
  shape.pop_back();
  std::swap(shape.end()[-1], shape.end()[-2]);
  const Tensor lse = Call::empty(shape, DType::f32);
  params.out = batched(out);
  params.lse = (lse.dim() == 2 ? Call::view(lse).unsqueezed(0) : Call::view(lse)).transposed(1, 2);
  Call::launch(attend, params);
  return {out, lse};
}

Results flash_attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal,
                        std::optional<double> softmax_scale, Index window_left, Index window_right, double softcap,
                        const OptionalTensor& alibi_slopes, const OptionalTensor& attn_mask,
                        const OptionalTensor& cu_seqlens_q, const OptionalTensor& cu_seqlens_k) {
  Call call("flash_attention");
  if (cu_seqlens_q.has_value() != cu_seqlens_k.has_value()) {
    call.refuse(cu_seqlens_q ? "cu_seqlens_k" : "cu_seqlens_q", "given with the other offsets", "None");
  }
  const Index sequences = check_queries(call, q, cu_seqlens_q);
  call.expect_floats("k", k);
  call.expect_layout("k", k, cu_seqlens_k ? "[T, H, D]" : "[B, S, H, D]");
  if (cu_seqlens_k) {
    call.expect_integers("cu_seqlens_k", *cu_seqlens_k);
    call.expect_shape("cu_seqlens_k", *cu_seqlens_k, {sequences + 1});
  } else if (k.size(0) != sequences) {
    call.refuse("k", "of q's batch size, " + std::to_string(sequences), to_text(shape_of(k)));
  }
  check_keys(call, "k", k, k.size(-2), q);
  call.expect_floats("v", v);
  check_values(call, "v", v, k);

  AttentionParams params;
  params.op = call.op();
  params.q = batched(q);
  params.k = batched(k);
  params.v = batched(v);
  params.cu_seqlens_q = Call::view(cu_seqlens_q);
  params.cu_seqlens_k = Call::view(cu_seqlens_k);
  if (attn_mask) {
    params.mask = mask_view(call, *attn_mask, {sequences, q.size(-2), q.size(-3), k.size(-3)}, q.dim() == 3);
  }
  apply_options(call, params, {causal, softmax_scale, window_left, window_right, softcap, alibi_slopes}, sequences);
  return launch(params, q);
}

Results paged_attention(const Tensor& q, const Tensor& k_cache, const Tensor& v_cache, const Tensor& block_tables,
                        const Tensor& context_lens, const OptionalTensor& k_scale, const OptionalTensor& v_scale,
                        bool causal, std::optional<double> softmax_scale, Index window_left, Index window_right,
                        double softcap, const OptionalTensor& alibi_slopes, const OptionalTensor& cu_seqlens_q) {
  Call call("paged_attention");
  const Index sequences = check_queries(call, q, cu_seqlens_q);
  check_cache(call, "k_cache", k_cache, "k_scale", k_scale);
  check_keys(call, "k_cache", k_cache, k_cache.size(1), q);
  check_cache(call, "v_cache", v_cache, "v_scale", v_scale);
  check_values(call, "v_cache", v_cache, k_cache);
  call.expect_integers("block_tables", block_tables);
  call.expect_layout("block_tables", block_tables, "[B, blocks]");
  call.expect_shape("block_tables", block_tables, {sequences, block_tables.size(1)});
  call.expect_integers("context_lens", context_lens);
  call.expect_shape("context_lens", context_lens, {sequences});

  const auto by_token = [](const OptionalTensor& cache) { return Call::view(cache).transposed(1, 2); };
  AttentionParams params;
  params.op = call.op();
  params.q = batched(q);
  params.k = by_token(k_cache);
  params.v = by_token(v_cache);
  params.k_scale = by_token(k_scale);
  params.v_scale = by_token(v_scale);
  params.cu_seqlens_q = Call::view(cu_seqlens_q);
  params.block_tables = Call::view(block_tables);
  params.context_lens = Call::view(context_lens);
  apply_options(call, params, {causal, softmax_scale, window_left, window_right, softcap, alibi_slopes}, sequences);
  return launch(params, q);
}

TEGULA_OPERATOR(flash_attention,
                "(Tensor q, Tensor k, Tensor v, bool causal, float? softmax_scale, int window_left, int window_right, "
                "float softcap, Tensor? alibi_slopes, Tensor? attn_mask, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k) "
                "-> (Tensor, Tensor)");
TEGULA_OPERATOR(paged_attention,
                "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_tables, Tensor context_lens, Tensor? k_scale, "
                "Tensor? v_scale, bool causal, float? softmax_scale, int window_left, int window_right, float softcap, "
                "Tensor? alibi_slopes, Tensor? cu_seqlens_q) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tegula::bridge
