#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <utility>

#include "matmul/matmul/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

namespace stable = torch::stable;

constexpr Index kRows = -2;
constexpr Index kCols = -1;

// Broadcasting counts dimensions from the last, which is -1, and takes a missing one for a size of 1.
Index size_at(const Tensor& tensor, Index dim) { return -dim <= tensor.dim() ? tensor.size(dim) : 1; }
Index stride_at(const Tensor& tensor, Index dim) { return size_at(tensor, dim) == 1 ? 0 : tensor.stride(dim); }

// Returns the shape of the result.
Shape check(Call& call, const Tensor& a, const Tensor& b) {
  call.expect_floats("a", a);
  call.expect_layout("a", a, "[..., K]");
  call.expect_floats("b", b);
  const auto refuse_b = [&](const std::string& requirement) {
    call.refuse("b", requirement + " to match a " + to_text(shape_of(a)), to_text(shape_of(b)));
  };
  if (b.dim() == 0 || b.size(b.dim() == 1 ? kCols : kRows) != a.size(kCols)) {
    const std::string depth = std::to_string(a.size(kCols));
    refuse_b("[..., " + depth + ", N] or [" + depth + "]");
  }
  Shape shape;
  for (Index dim = -std::max(a.dim(), b.dim()); dim < kRows; ++dim) {
    const Index in_a = size_at(a, dim);
    const Index in_b = size_at(b, dim);
    if (in_a != in_b && in_a != 1 && in_b != 1) refuse_b("a batch that broadcasts");
    shape.push_back(in_a == 1 ? in_b : in_a);
  }
  if (a.dim() > 1) shape.push_back(a.size(kRows));
  if (b.dim() > 1) shape.push_back(b.size(kCols));
  return shape;
}

// A product's three tensors, or their gradients, as views in which a vector a is a row and a vector b a column.
struct Matrices {
  Tensor a, b, out;

  Matrices(const Tensor& left, const Tensor& right, Tensor result) : a(left), b(right), out(std::move(result)) {
    if (right.dim() == 1) {
      b = stable::unsqueeze(b, kCols);
      out = stable::unsqueeze(out, kCols);
    }
    if (left.dim() == 1) {
      a = stable::unsqueeze(a, kRows);
      out = stable::unsqueeze(out, kRows);
    }
  }
};

void multiply(const Tensor& a, const Tensor& b, const Tensor& out) {
  std::vector<gemm::BatchAxis> batches;
  for (Index dim = -out.dim(); dim < kRows; ++dim) {
    batches.push_back({out.size(dim), stride_at(a, dim), stride_at(b, dim), out.stride(dim)});
  }
  Call::launch(tegula::matmul, {Call::first_matrix(a), Call::first_matrix(b), Call::first_matrix(out), batches});
}

Tensor product(const Tensor& a, const Tensor& b, const Shape& shape, DType dtype) {
  Tensor out = Call::empty(shape, dtype);
  const Matrices matrices(a, b, out);
  multiply(matrices.a, matrices.b, matrices.out);
  return out;
}

// The gradient of an operand that was broadcast is a sum over those axes. Merging them into `depth`, the dimension that
// the product sums over, keeps it one product, rounded once. Strides that do not allow it cost a copy.
Tensor merge_summed_axes(const Tensor& factor, const Tensor& gradient, Index depth) {
  Tensor moved = factor;
  Shape shape = shape_of(factor);
  for (Index axis = 0, dim = -factor.dim(); dim < kRows; ++axis, ++dim) {
    if (shape[axis] == 1 || size_at(gradient, dim) != 1) continue;
    moved = stable::transpose(stable::unsqueeze(moved, depth - 1), axis, depth - 1);
    shape.end()[depth] *= std::exchange(shape[axis], 1);
  }
  return moved.dim() == factor.dim() ? factor : stable::reshape(moved, shape);
}

Tensor matmul(const Tensor& a, const Tensor& b, std::optional<torch::headeronly::ScalarType> out_dtype) {
  Call call("matmul");
  const Shape shape = check(call, a, b);
  return product(a, b, shape, out_dtype ? call.float_type("out_dtype", *out_dtype) : Call::dtype_of(a));
}

std::vector<Tensor> matmul_backward(const Tensor& d_out, const Tensor& a, const Tensor& b,
                                    std::optional<torch::headeronly::ScalarType> /*out_dtype*/, Index needed) {
  Call call("matmul_backward");
  call.expect_floats("d_out", d_out, check(call, a, b));
  Gradients gradients(needed);
  const OptionalTensor d_a = gradients.next(a, Call::empty_like_matrices);
  const OptionalTensor d_b = gradients.next(b, Call::empty_like_matrices);
  if (Call::checking_only()) return gradients.list();

  const Tensor seed = Call::unexpanded(d_out);
  if (d_a) {
    const Matrices m(*d_a, b, seed);
    multiply(merge_summed_axes(m.out, m.a, kCols), stable::transpose(merge_summed_axes(m.b, m.a, kCols), kRows, kCols),
             m.a);
  }
  if (d_b) {
    const Matrices m(a, *d_b, seed);
    multiply(stable::transpose(merge_summed_axes(m.a, m.b, kRows), kRows, kCols), merge_summed_axes(m.out, m.b, kRows),
             m.b);
  }
  return gradients.list();
}

Tensor pto_simple_matmul(const Tensor& a, const Tensor& b) {
  Call call("pto_simple_matmul");
  call.expect_floats("a", a);
  call.expect_layout("a", a, "[..., M, K]");
  call.expect_floats("b", b);
  call.expect_layout("b", b, "[..., K, N]");
  Shape shape = shape_of(a);
  shape.end()[kRows] = a.size(kCols);
  shape.back() = b.size(kCols);
  call.expect_shape("b", b, shape);
  shape.end()[kRows] = a.size(kRows);
  return product(a, b, shape, DType::f32);
}

Tensor pto_batch_matrix_square(const Tensor& x) {
  Call call("pto_batch_matrix_square");
  call.expect_floats("x", x);
  call.expect_squares("x", x);
  return product(x, x, shape_of(x), DType::f32);
}

TEGULA_OPERATOR(matmul, "(Tensor a, Tensor b, ScalarType? out_dtype) -> Tensor");
TEGULA_OPERATOR(matmul_backward, "(Tensor d_out, Tensor a, Tensor b, ScalarType? out_dtype, int needed) -> Tensor[]");
TEGULA_OPERATOR(pto_simple_matmul, "(Tensor a, Tensor b) -> Tensor");
TEGULA_OPERATOR(pto_batch_matrix_square, "(Tensor x) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
