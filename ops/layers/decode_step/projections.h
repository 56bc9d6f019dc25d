#pragma once

// The linear layers within a step.

#include <span>

#include "core/scratch.h"
#include "gemm/quantised.h"
#include "matmul/linear/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {

inline TensorView temporary(Scratch& scratch, DType dtype, Index rows, Index cols) {
  return TensorView::contiguous(scratch.take<std::byte>(rows * cols * size_of(dtype)), dtype, {rows, cols});
}

struct Weight {
  TensorView view;
  Index out_features;
  Index group_size;
  TensorView bias{};

  void multiply(const TensorView& x, const TensorView& out) const {
    Call::launch(linear, {.x = x, .weight = view, .bias = bias, .out = out, .group_size = group_size});
  }
};

inline TensorView project(Scratch& scratch, const TensorView& x, const Weight& weight) {
  const TensorView out = temporary(scratch, x.dtype, x.sizes[0], weight.out_features);
  weight.multiply(x, out);
  return out;
}

// Checks weights in the schema's order. A quantised one comes as its panels, and takes the next three numbers of the
// packing: N, K and its group size.
class Weights {
 public:
  Weights(Call& call, std::span<const Index> packing) : call_(call), packing_(packing) {}

  Weight next(const char* name, const Tensor& tensor, Index in_features, std::optional<Index> out_features = {}) {
    call_.expect_dense(name, tensor);
    call_.expect_layout(name, tensor, "[N, K]");
    Shape shape = shape_of(tensor);
    Index group_size = 0;
    if (const DType dtype = Call::dtype_of(tensor);
        (dtype == DType::i8 || dtype == DType::i4) && packing_.size() >= 3) {
      shape = {packing_[0], packing_[1]};
      group_size = packing_[2];
      packing_ = packing_.subspan(3);
      expect_panels(name, tensor, shape, group_size);
    } else {
      call_.expect_floats(name, tensor);
    }
    if (const Shape wanted{out_features.value_or(shape[0]), in_features}; shape != wanted) {
      call_.refuse(name, "of shape " + to_text(wanted), to_text(shape));
    }
    return {Call::view(tensor), shape[0], group_size};
  }

  Weight with_bias(Weight weight, const char* name, const OptionalTensor& bias) {
    call_.expect_floats(name, bias, {weight.out_features});
    weight.bias = Call::view(bias);
    return weight;
  }

 private:
  void expect_panels(const char* name, const Tensor& panels, const Shape& shape, Index group_size) const {
    if (shape[0] < 0 || shape[1] < 0 || !panels.is_contiguous() ||
        panels.size(0) != gemm::CodeLayout::count_panels(shape[0]) ||
        panels.size(1) != gemm::CodeLayout(Call::dtype_of(panels), shape[1], group_size).panel_bytes) {
      call_.refuse(name, "the panels of a weight " + to_text(shape), to_text(shape_of(panels)));
    }
  }

  Call& call_;
  std::span<const Index> packing_;
};

// Some columns of [B, C] as [B, 1, heads, width].
inline TensorView as_heads(const TensorView& rows, Index first, Index heads, Index width) {
  return {rows.matrix().at(0, first), rows.dtype, 4, {rows.sizes[0], 1, heads, width}, {rows.strides[0], 0, width, 1}};
}

}  // namespace tegula::bridge
