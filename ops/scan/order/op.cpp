#include <string>
#include <tuple>

#include "scan/order/kernel.h"
#include "torch/folded.h"

namespace tegula::bridge {
namespace {

using ValuesAndIndices = std::tuple<Tensor, Tensor>;

Index checked_axis(Call& call, const Tensor& x, Index dim) {
  call.expect_floats("x", x);
  return checked_dim(call, x, dim);
}

Index line_length(const Call& call, const Tensor& x, Index dim) {
  if (x.dim() > 0 && x.size(dim) == 0) call.refuse("dim", "a dimension that has elements", std::to_string(dim));
  return x.dim() > 0 ? x.size(dim) : 1;
}

ValuesAndIndices statistic(const Kernel<LineParams>& kernel, const Tensor& x, Index dim, bool keepdim, Index rank) {
  Shape shape = shape_of(x);
  if (x.dim() > 0) shape[dim] = 1;
  if (x.dim() > 0 && !keepdim) shape.erase(shape.begin() + dim);
  Tensor values = Call::empty(shape, Call::dtype_of(x));
  Tensor indices = Call::empty(shape, DType::i64);
  const Folded lines = Folded::around(x, dim);
  const Shape results{lines.view().sizes[0], 1, lines.view().sizes[2]};
  Call::launch(kernel, {lines, Folded(values, results), Folded(indices, results), rank});
  return {values, indices};
}

ValuesAndIndices cummax(const Tensor& x, Index dim) {
  Call call("cummax");
  dim = checked_axis(call, x, dim);
  Tensor values = Call::empty(shape_of(x), Call::dtype_of(x));
  Tensor indices = Call::empty(shape_of(x), DType::i64);
  Call::launch(running_max, {Folded::around(x, dim), Folded::around(values, dim), Folded::around(indices, dim)});
  return {values, indices};
}

Tensor scan(Call call, const Kernel<LineParams>& kernel, const Tensor& x, Index dim) {
  dim = checked_axis(call, x, dim);
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  Call::launch(kernel, {Folded::around(x, dim), Folded::around(out, dim), {}});
  return out;
}

Tensor cumprod(const Tensor& x, Index dim) { return scan(Call("cumprod"), running_product, x, dim); }

Tensor logcumsumexp(const Tensor& x, Index dim) { return scan(Call("logcumsumexp"), running_log_sum_exp, x, dim); }

ValuesAndIndices kthvalue(const Tensor& x, Index k, Index dim, bool keepdim) {
  Call call("kthvalue");
  dim = checked_axis(call, x, dim);
  const Index length = line_length(call, x, dim);
  if (k < 1 || k > length) call.refuse("k", "from 1 to " + std::to_string(length), std::to_string(k));
  return statistic(select_by_rank, x, dim, keepdim, k - 1);
}

ValuesAndIndices mode(const Tensor& x, Index dim, bool keepdim) {
  Call call("mode");
  dim = checked_axis(call, x, dim);
  line_length(call, x, dim);
  return statistic(most_frequent, x, dim, keepdim, 0);
}

TEGULA_OPERATOR(cumprod, "(Tensor x, int dim) -> Tensor");
TEGULA_OPERATOR(cummax, "(Tensor x, int dim) -> (Tensor, Tensor)");
TEGULA_OPERATOR(logcumsumexp, "(Tensor x, int dim) -> Tensor");
TEGULA_OPERATOR(kthvalue, "(Tensor x, int k, int dim=-1, bool keepdim=False) -> (Tensor, Tensor)");
TEGULA_OPERATOR(mode, "(Tensor x, int dim=-1, bool keepdim=False) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tegula::bridge
