#include "attention/paged_cache/kernel.h"
#include "attention/paged_cache/op_checks.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

struct Names {
  const char *rows, *cache, *scale;
};

// Without its rows, whose memory a writable view of either cache may still move.
WritePagedCacheParams::Side checked_side(Call& call, Names names, const Tensor& rows, const Tensor& cache,
                                         const OptionalTensor& scale) {
  call.expect_floats(names.rows, rows);
  call.expect_layout(names.rows, rows, "[T, H, D]");
  check_cache(call, names.cache, cache, names.scale, scale);
  call.expect_shape(names.cache, cache, {cache.size(0), rows.size(1), cache.size(2), rows.size(2)});
  call.expect_no_overlap(names.cache, cache);
  if (!scale) return {{}, Call::writable_view(cache), {}};
  // A rounded scale would not be the one that the codes were made for.
  if (Call::dtype_of(*scale) != DType::f32) call.refuse(names.scale, "float32", "a half type");
  call.expect_no_overlap(names.scale, *scale);
  return {{}, Call::writable_view(cache), Call::writable_view(*scale)};
}

void write_paged_cache(const Tensor& k, const Tensor& v, const Tensor& k_cache, const Tensor& v_cache,
                       const Tensor& slot_mapping, const OptionalTensor& k_scale, const OptionalTensor& v_scale) {
  Call call("write_paged_cache");
  auto keys = checked_side(call, {"k", "k_cache", "k_scale"}, k, k_cache, k_scale);
  call.expect_floats("v", v);
  call.expect_shape("v", v, {k.size(0), k.size(1), v.dim() == 3 ? v.size(2) : k.size(2)});
  auto values = checked_side(call, {"v", "v_cache", "v_scale"}, v, v_cache, v_scale);
  call.expect_shape("v_cache", v_cache, {k_cache.size(0), k.size(1), k_cache.size(2), v.size(2)});
  call.expect_integers("slot_mapping", slot_mapping);
  call.expect_shape("slot_mapping", slot_mapping, {k.size(0)});
  keys.rows = Call::view(k);
  values.rows = Call::view(v);
  Call::launch(tegula::write_paged_cache, {{keys, values}, Call::view(slot_mapping)});
}

void check_blocks(Call& call, const char* name, const Tensor& blocks) {
  call.expect_dense(name, blocks);
  if (Call::dtype_of(blocks) != DType::i8) call.expect_floats(name, blocks);
  if (blocks.dim() < 2 || blocks.dim() > TensorView::kMaxRank) {
    call.refuse(name, "[blocks, ...] in 2 to 6 dimensions", to_text(shape_of(blocks)));
  }
}

void copy_blocks(const Tensor& dst, const Tensor& src, const Tensor& block_mapping) {
  Call call("copy_blocks");
  check_blocks(call, "dst", dst);
  call.expect_no_overlap("dst", dst);
  check_blocks(call, "src", src);
  if (Call::dtype_of(src) != Call::dtype_of(dst)) call.refuse("src", "of dst's type", "another");
  Shape shape = shape_of(dst);
  shape[0] = src.size(0);
  call.expect_shape("src", src, shape);
  call.expect_integers("block_mapping", block_mapping);
  if (block_mapping.dim() != 2 || block_mapping.size(1) != 2) {
    call.refuse("block_mapping", "[n, 2]", to_text(shape_of(block_mapping)));
  }
  // This may move the memory of dst, which src can share.
  const TensorView destination = Call::writable_view(dst);
  Call::launch(tegula::copy_blocks, {destination, Call::view(src), Call::view(block_mapping)});
}

TEGULA_OPERATOR(write_paged_cache,
                "(Tensor k, Tensor v, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor slot_mapping, "
                "Tensor(c!)? k_scale, Tensor(d!)? v_scale) -> ()");
TEGULA_OPERATOR(copy_blocks, "(Tensor(a!) dst, Tensor src, Tensor block_mapping) -> ()");

}  // namespace
}  // namespace tegula::bridge
