#pragma once

#include <functional>
#include <numeric>
#include <string>

#include "torch/any_type.h"

namespace tegula::bridge {

// Counts `dim` from the front. As in PyTorch, a scalar has one dimension for this purpose.
inline Index checked_dim(const Call& call, const Tensor& tensor, Index dim) {
  const Index rank = tensor.dim() > 0 ? tensor.dim() : 1;
  if (dim < -rank || dim >= rank) {
    call.refuse("dim", "from " + std::to_string(-rank) + " to " + std::to_string(rank - 1), std::to_string(dim));
  }
  return dim < 0 ? dim + rank : dim;
}

// A tensor of any rank, seen with fewer dimensions. Strides that do not allow it cost a copy, which this object holds.
class Folded {
 public:
  Folded(const Tensor& tensor, const Shape& shape)
      : tensor_(Call::checking_only() ? Call::empty(shape, DType::f32) : torch::stable::reshape(tensor, shape)) {}

  // [the dimensions before `dim`, dim, those after it]
  static Folded around(const Tensor& tensor, Index dim) {
    if (tensor.dim() == 0) return {tensor, {1, 1, 1}};
    const Shape shape = shape_of(tensor);
    const auto middle = shape.begin() + dim;
    return {tensor,
            {std::accumulate(shape.begin(), middle, Index{1}, std::multiplies()), *middle,
             std::accumulate(middle + 1, shape.end(), Index{1}, std::multiplies())}};
  }

  TensorView view() const { return movable_view(tensor_); }
  operator TensorView() const { return view(); }

 private:
  Tensor tensor_;
};

}  // namespace tegula::bridge
