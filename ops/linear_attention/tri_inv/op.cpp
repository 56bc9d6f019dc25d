#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <vector>

#include "linear_attention/tri_inv/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// After k steps the residual is (I - (I + M) / s)^(2^k): a mean of the powers of M, with binomial weights around the
// power 2^k / s. M^n is zero, so this many steps put even the weights' tail beyond it.
Index enough_steps(Index n, double scale) {
  const double rate = scale >= 1 ? 1 / scale : 2 - 1 / scale;
  return static_cast<Index>(std::ceil(std::log2(static_cast<double>(8 * n + 32) / rate)));
}

// Zeros stand for the defaults.
TriInvParams newton_schulz(MatrixPart part, Index n, Index steps = 0, double scale = 0) {
  if (scale == 0) scale = static_cast<double>(2 * std::max<Index>(n, 1));
  return {.part = part,
          .method = InverseMethod::newton_schulz,
          .steps = steps == 0 ? enough_steps(n, scale) : steps,
          .scale = static_cast<float>(scale)};
}

Call on_squares(const char* op, const char* name, const Tensor& m) {
  Call call(op);
  call.expect_floats(name, m);
  call.expect_squares(name, m);
  return call;
}

Tensor invert(Call& call, const Tensor& m, DType dtype, TriInvParams params) {
  Tensor out = Call::empty(shape_of(m), dtype);
  params.m = call.matrices(m).unsqueezed(0);
  params.out = call.matrices(out).unsqueezed(0);
  Call::launch(tri_inv, params);
  return out;
}

Tensor unit_tri_inv(const Tensor& m, bool upper, const std::string& method) {
  Call call = on_squares("unit_tri_inv", "m", m);
  TriInvParams params{.part = upper ? MatrixPart::upper : MatrixPart::lower, .may_choose = method == "auto"};
  if (method == "recursive") {
    params.method = InverseMethod::recursive;
  } else if (method == "newton_schulz") {
    params = newton_schulz(params.part, m.size(-1));
  } else if (method == "neumann") {
    params.method = InverseMethod::neumann;
  } else if (method != "auto" && method != "column_sweep") {
    call.refuse("method", "one of 'auto', 'column_sweep', 'recursive', 'newton_schulz', 'neumann'",
                '\'' + method + '\'');
  }
  return invert(call, m, Call::dtype_of(m), params);
}

// Every method has the same derivative.
std::vector<Tensor> unit_tri_inv_backward(const Tensor& d_out, const Tensor& m, bool upper,
                                          const std::string& /*method*/, Index needed) {
  Call call = on_squares("unit_tri_inv_backward", "m", m);
  call.expect_floats("d_out", d_out, shape_of(m));
  Gradients gradients(needed);
  if (const OptionalTensor d_m = gradients.next(m)) {
    Call::launch(tri_inv_backward, {call.matrices(m), call.matrices(d_out), call.matrices(*d_m), upper});
  }
  return gradients.list();
}

Tensor pto_tri_inv(const Tensor& x) {
  Call call = on_squares("pto_tri_inv", "x", x);
  return invert(call, x, Call::dtype_of(x), {});
}

Tensor pto_tri_inv_trick(const Tensor& m) {
  Call call = on_squares("pto_tri_inv_trick", "M", m);
  return invert(call, m, DType::f32, {.part = MatrixPart::whole, .method = InverseMethod::neumann});
}

Tensor pto_tri_inv_ns(const Tensor& m, Index num_iters, double scale_value) {
  Call call = on_squares("pto_tri_inv_ns", "M", m);
  if (num_iters < 0) call.refuse("num_iters", "at least 0", std::to_string(num_iters));
  // Any other start diverges, or is zero in fp32.
  if (scale_value != 0 && !(static_cast<float>(scale_value) > 0.5f && scale_value <= 1e30)) {
    std::ostringstream got;
    got << scale_value;
    call.refuse("scale_value", "0, or above 0.5 and at most 1e30", got.str());
  }
  return invert(call, m, DType::f32, newton_schulz(MatrixPart::whole, m.size(-1), num_iters, scale_value));
}

Tensor pto_tri_inv_rec_unroll(const Tensor& m, const OptionalTensor& cu_seqlens, bool is_bsnd_format, bool is_lower) {
  Call call("pto_tri_inv_rec_unroll");
  call.expect_floats("M", m);
  TriInvParams params{
      .part = is_lower ? MatrixPart::lower : MatrixPart::upper, .method = InverseMethod::recursive, .op = call.op()};
  if (!is_bsnd_format) {
    call.expect_squares("M", m);
    return invert(call, m, Call::dtype_of(m), params);
  }

  call.expect_layout("M", m, "[B, S, H, C]");
  if (cu_seqlens && cu_seqlens->numel() != 1) {
    call.count_sequences(*cu_seqlens);
    if (m.size(0) != 1) call.refuse("M", "[1, S, H, C] with cu_seqlens", to_text(shape_of(m)));
    params.cu_seqlens = Call::view(cu_seqlens);
  }
  Tensor out = Call::empty(shape_of(m), Call::dtype_of(m));
  params.m = Call::view(m).transposed(1, 2);
  params.out = Call::view(out).transposed(1, 2);
  Call::launch(tri_inv, params);
  return out;
}

TEGULA_CUDA_OPERATOR(unit_tri_inv, "(Tensor m, *, bool upper=False, str method='auto') -> Tensor");
TEGULA_OPERATOR(unit_tri_inv_backward, "(Tensor d_out, Tensor m, bool upper, str method, int needed) -> Tensor[]");
TEGULA_CUDA_OPERATOR(pto_tri_inv, "(Tensor x) -> Tensor");
TEGULA_OPERATOR(pto_tri_inv_trick, "(Tensor M) -> Tensor");
TEGULA_OPERATOR(pto_tri_inv_ns, "(Tensor M, int num_iters=0, float scale_value=0.0) -> Tensor");
TEGULA_CUDA_OPERATOR(pto_tri_inv_rec_unroll,
                     "(Tensor M, Tensor? cu_seqlens=None, bool is_bsnd_format=False, bool is_lower=False) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
