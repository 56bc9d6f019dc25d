#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "indexing/rearrange/kernel.h"
#include "torch/folded.h"

namespace tegula::bridge {
namespace {

// A result whose first size depends on values, and which the kernel therefore allocates.
class LateResult {
 public:
  LateResult(Tensor like, Shape shape) : tensor_(std::move(like)), shape_(std::move(shape)) {}

  TensorView operator()(Index rows) const {
    shape_[0] = rows;
    tensor_ = empty_of_type(tensor_, shape_);
    return shape_.size() <= 2 ? movable_view(tensor_) : Folded::around(tensor_, 0).view().select(0, 0);
  }
  const Tensor& tensor() const { return tensor_; }

 private:
  mutable Tensor tensor_;
  mutable Shape shape_;
};

void expect_index_vector(Call& call, const char* name, const Tensor& indices, std::string_view layout = "[n]") {
  call.expect_integers(name, indices);
  call.expect_layout(name, indices, layout);
}

Index count_segments(Call& call, const Tensor& offsets) {
  expect_index_vector(call, "offsets", offsets, "[B + 1]");
  if (offsets.size(0) == 0) call.refuse("offsets", "[B + 1]", "[0]");
  return offsets.size(0) - 1;
}

Tensor nested_add_pad(const Tensor& values, const Tensor& offsets, Index max_length, double padding_value) {
  Call call("nested_add_pad");
  expect_movable(call, "values", values);
  call.expect_layout("values", values, "[T, D]");
  const Index count = count_segments(call, offsets);
  if (max_length < 0) call.refuse("max_L", "at least 0", std::to_string(max_length));
  Tensor out = empty_of_type(values, {count, max_length, values.size(1)});
  if (Call::checking_only()) return out;
  const Tensor padding = torch::stable::fill_(empty_of_type(values, {1}), padding_value);
  Call::launch(tegula::nested_add_pad,
               {movable_view(values), Call::view(offsets), movable_view(padding), movable_view(out)});
  return out;
}

Tensor nested_remove_pad(const Tensor& padded, const Tensor& lengths) {
  Call call("nested_remove_pad");
  expect_movable(call, "padded", padded);
  call.expect_layout("padded", padded, "[B, L, D]");
  call.expect_integers("lengths", lengths);
  call.expect_shape("lengths", lengths, {padded.size(0)});
  const LateResult out(padded, {0, padded.size(2)});
  Call::launch(tegula::nested_remove_pad, {movable_view(padded), Call::view(lengths), out});
  return out.tensor();
}

Tensor nested_binary_op(const Tensor& values, const Tensor& offsets, const Tensor& dense, Index op_mode) {
  Call call("nested_binary_op");
  call.expect_floats("values", values);
  call.expect_layout("values", values, "[T, D]");
  call.expect_floats("dense", dense, {count_segments(call, offsets), 1, values.size(1)});
  if (op_mode != 0 && op_mode != 1) call.refuse("op_mode", "0 to add or 1 to multiply", std::to_string(op_mode));
  Tensor out = Call::empty(shape_of(values), Call::dtype_of(values));
  Call::launch(tegula::nested_binary_op,
               {Call::view(values), Call::view(offsets), Call::view(dense), Call::view(out), op_mode == 1});
  return out;
}

Tensor nested_bmm(const Tensor& a_values, const Tensor& b_values, const Tensor& sizes) {
  Call call("nested_bmm");
  call.expect_floats("a_values", a_values);
  call.expect_layout("a_values", a_values, "[n]");
  call.expect_floats("b_values", b_values);
  call.expect_layout("b_values", b_values, "[n]");
  call.expect_integers("sizes", sizes);
  if (sizes.dim() != 2 || sizes.size(1) != 3) call.refuse("sizes", "[B, 3]", to_text(shape_of(sizes)));
  const LateResult out(a_values, {0});
  Call::launch(tegula::nested_bmm, {Call::view(a_values), Call::view(b_values), Call::view(sizes), out});
  return out.tensor();
}

std::tuple<Tensor, Tensor> c2_boolean_mask(const Tensor& data, const Tensor& mask) {
  Call call("c2_boolean_mask");
  expect_movable(call, "data", data);
  if (data.dim() == 0) call.refuse("data", "[N, ...]", "[]");
  expect_type(call, "mask", mask, aoti_torch_dtype_bool(), "bool");
  call.expect_shape("mask", mask, {data.size(0)});
  const LateResult out(data, shape_of(data)), positions(Call::empty({0}, DType::i64), {0});
  Call::launch(boolean_mask,
               {Folded::around(data, 0).view().select(0, 0), movable_view(made_contiguous(mask)), out, positions});
  return {out.tensor(), positions.tensor()};
}

Tensor boolean_unmask(const Tensor& values, const Tensor& masks, const Tensor& counts) {
  Call call("boolean_unmask");
  expect_movable(call, "values", values);
  call.expect_layout("values", values, "[N]");
  expect_type(call, "masks", masks, aoti_torch_dtype_bool(), "bool");
  call.expect_layout("masks", masks, "[K, N]");
  call.expect_integers("counts", counts);
  call.expect_shape("counts", counts, {masks.size(0)});
  Tensor out = empty_of_type(values, {masks.size(1)});
  Call::launch(tegula::boolean_unmask,
               {movable_view(values), movable_view(made_contiguous(masks)), Call::view(counts), movable_view(out)});
  return out;
}

std::vector<Tensor> sparse_binary_intersect(const Tensor& indices_a, const Tensor& values_a, const Tensor& indices_b,
                                            const Tensor& values_b) {
  Call call("sparse_binary_intersect");
  expect_index_vector(call, "indices_a", indices_a);
  call.expect_floats("values_a", values_a, shape_of(indices_a));
  expect_index_vector(call, "indices_b", indices_b);
  call.expect_floats("values_b", values_b, shape_of(indices_b));
  const LateResult indices(indices_a, {0}), products(values_a, {0});
  Call::launch(sparse_intersect, {{Call::view(indices_a), Call::view(values_a)},
                                  {Call::view(indices_b), Call::view(values_b)},
                                  indices,
                                  products});
  return {indices.tensor(), products.tensor()};
}

Tensor sparse_mask_intersection(const Tensor& source, const Tensor& mask_indices) {
  Call call("sparse_mask_intersection");
  expect_movable(call, "source", source);
  call.expect_layout("source", source, "[n]");
  expect_index_vector(call, "mask_indices", mask_indices);
  Tensor out = empty_of_type(source, shape_of(mask_indices));
  Call::launch(sparse_gather, {movable_view(source), Call::view(mask_indices), movable_view(out)});
  return out;
}

Tensor sparse_mask_projection(const Tensor& sparse_indices, const Tensor& sparse_values, const Tensor& mask_indices) {
  Call call("sparse_mask_projection");
  expect_index_vector(call, "sparse_indices", sparse_indices);
  expect_movable(call, "sparse_values", sparse_values);
  call.expect_shape("sparse_values", sparse_values, shape_of(sparse_indices));
  expect_index_vector(call, "mask_indices", mask_indices);
  Tensor out = empty_of_type(sparse_values, shape_of(mask_indices));
  Call::launch(
      sparse_projection,
      {{Call::view(sparse_indices), movable_view(sparse_values)}, Call::view(mask_indices), movable_view(out)});
  return out;
}

Tensor fft_conj_symmetry(const Tensor& input, Index dim, Index out_size) {
  Call call("fft_conj_symmetry");
  expect_type(call, "input", input, aoti_torch_dtype_complex64(), "complex64");
  call.expect_layout("input", input, "[..., bins]");
  dim = checked_dim(call, input, dim);
  if (out_size < 2 || out_size / 2 + 1 != input.size(dim)) {
    call.refuse("out_size", "at least 2, with out_size // 2 + 1 equal to " + std::to_string(input.size(dim)),
                std::to_string(out_size));
  }
  Shape shape = shape_of(input);
  shape[dim] = out_size;
  Tensor out = empty_of_type(input, shape);
  Call::launch(mirror_spectrum, {Folded::around(input, dim), Folded::around(out, dim)});
  return out;
}

Tensor unpack_pivots(const Tensor& pivots, Index perm_size) {
  Call call("unpack_pivots");
  expect_index_vector(call, "pivots", pivots, "[..., k]");
  if (perm_size < pivots.size(-1)) {
    call.refuse("perm_size", "at least " + std::to_string(pivots.size(-1)) + ", the number of pivots",
                std::to_string(perm_size));
  }
  Shape shape = shape_of(pivots);
  shape.back() = perm_size;
  Tensor out = Call::empty(shape, DType::i64);
  Call::launch(tegula::unpack_pivots, {call.flat(pivots), call.rows(out, 1)});
  return out;
}

TEGULA_OPERATOR(nested_add_pad, "(Tensor values, Tensor offsets, int max_L, float padding_value=0.) -> Tensor");
TEGULA_OPERATOR(nested_remove_pad, "(Tensor padded, Tensor lengths) -> Tensor");
TEGULA_OPERATOR(nested_binary_op, "(Tensor values, Tensor offsets, Tensor dense, int op_mode) -> Tensor");
TEGULA_OPERATOR(nested_bmm, "(Tensor a_values, Tensor b_values, Tensor sizes) -> Tensor");
TEGULA_OPERATOR(c2_boolean_mask, "(Tensor data, Tensor mask) -> (Tensor, Tensor)");
TEGULA_OPERATOR(boolean_unmask, "(Tensor values, Tensor masks, Tensor counts) -> Tensor");
TEGULA_OPERATOR(sparse_binary_intersect,
                "(Tensor indices_a, Tensor values_a, Tensor indices_b, Tensor values_b) -> Tensor[]");
TEGULA_OPERATOR(sparse_mask_intersection, "(Tensor source, Tensor mask_indices) -> Tensor");
TEGULA_OPERATOR(sparse_mask_projection, "(Tensor sparse_indices, Tensor sparse_values, Tensor mask_indices) -> Tensor");
TEGULA_OPERATOR(fft_conj_symmetry, "(Tensor input, int dim, int out_size) -> Tensor");
TEGULA_OPERATOR(unpack_pivots, "(Tensor pivots, int perm_size) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
