#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/function_ref.h"
#include "pooling/windows/kernel.h"
#include "torch/folded.h"

namespace tegula::bridge {
namespace {

// Products of two such sizes cannot overflow.
constexpr Index kLargestSize = (Index{1} << 31) - 1;

// A tensor [N, C, ...] or [C, ...], whose last `rank` dimensions are those of a plane.
class Planes {
 public:
  Planes(Call& call, const Tensor& x, Index rank) : call_(call), x_(x), rank_(rank), leading_(shape_of(x)) {
    call.expect_floats("x", x);
    const bool fits = x.dim() == rank + 1 || x.dim() == rank + 2;
    if (!fits || std::count(leading_.end() - rank, leading_.end(), 0) > 0) {
      call.refuse("x",
                  rank == 2 ? "[N, C, H, W] or [C, H, W], with pixels" : "[N, C, D, H, W] or [C, D, H, W], with voxels",
                  to_text(leading_));
    }
    std::copy(leading_.end() - rank, leading_.end(), extent_.end() - rank);
    leading_.resize(x.dim() - rank);
  }

  const Extent& extent() const { return extent_; }
  const Shape& leading() const { return leading_; }
  Index count() const { return leading_.size() == 1 ? leading_[0] : leading_[0] * leading_[1]; }
  Folded input() const { return folded(x_, extent_); }
  Folded folded(const Tensor& tensor, const Extent& sizes) const {
    return {tensor, {count(), sizes[0], sizes[1] * sizes[2]}};
  }

  // One size for all axes of a plane, or one for each. An axis that it lacks gets `least`.
  Extent sizes(const char* name, const Shape& given, Index least = 1) const {
    const auto is_bad = [&](Index size) { return size < least || size > kLargestSize; };
    if ((given.size() != 1 && std::ssize(given) != rank_) || std::ranges::any_of(given, is_bad)) {
      call_.refuse(name, "one or " + std::to_string(rank_) + " sizes from " + std::to_string(least) + " to 2^31 - 1",
                   to_text(given));
    }
    Extent all{least, least, least};
    for (Index axis = 0; axis < rank_; ++axis) all[3 - rank_ + axis] = given[given.size() == 1 ? 0 : axis];
    return all;
  }

  Tensor result(const Extent& sizes, std::optional<DType> dtype = {}) const {
    Shape shape = leading_;
    shape.insert(shape.end(), sizes.end() - rank_, sizes.end());
    return Call::empty(shape, dtype.value_or(Call::dtype_of(x_)));
  }

  // taps(axis, place) says what each place of the result is made of.
  Tensor resampled(const Extent& sizes, FunctionRef<Taps(Index, Index)> taps) const {
    Tensor out = result(sizes);
    if (Call::checking_only() || count() == 0) return out;
    std::array<std::vector<Taps>, 3> all;
    for (Index axis = 0; axis < 3; ++axis) {
      for (Index place = 0; place < sizes[axis]; ++place) all[axis].push_back(taps(axis, place));
    }
    Call::launch(resample, {input(), extent_, std::move(all), folded(out, sizes)});
    return out;
  }

 private:
  Call& call_;
  const Tensor& x_;
  Index rank_;
  Shape leading_;
  Extent extent_{1, 1, 1};
};

Taps mean_of(Range span, Index divisor) {
  const float weight = 1 / static_cast<float>(divisor);
  return {span, weight, weight};
}

Tensor avg_pool2d(const Tensor& x, const Shape& kernel_size, const Shape& stride, const Shape& padding, bool ceil_mode,
                  bool count_include_pad, std::optional<Index> divisor_override) {
  Call call("avg_pool2d");
  const Planes planes(call, x, 2);
  const Extent kernel = planes.sizes("kernel_size", kernel_size), pad = planes.sizes("padding", padding, 0);
  const Extent step = stride.empty() ? kernel : planes.sizes("stride", stride), extent = planes.extent();
  if (divisor_override == 0) call.refuse("divisor_override", "other than 0", "0");
  Extent sizes{};
  for (Index axis = 0; axis < 3; ++axis) {
    if (2 * pad[axis] > kernel[axis]) call.refuse("padding", "at most half of kernel_size", to_text(padding));
    const Index room = extent[axis] + 2 * pad[axis] - kernel[axis] + (ceil_mode ? step[axis] - 1 : 0);
    if (room < 0) call.refuse("kernel_size", "no larger than the padded image", to_text(kernel_size));
    // The last window must start inside the image or the padding before it.
    sizes[axis] = std::min(room, extent[axis] + pad[axis] - 1) / step[axis] + 1;
  }
  return planes.resampled(sizes, [&](Index axis, Index place) {
    const Index begin = place * step[axis] - pad[axis], end = std::min(begin + kernel[axis], extent[axis] + pad[axis]);
    const Range span{std::max<Index>(begin, 0), std::min(end, extent[axis])};
    if (divisor_override) return mean_of(span, axis == 2 ? *divisor_override : 1);
    return mean_of(span, count_include_pad ? end - begin : span.size());
  });
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size) {
  Call call("adaptive_avg_pool2d");
  const Planes planes(call, x, 2);
  const Extent sizes = planes.sizes("output_size", output_size), extent = planes.extent();
  return planes.resampled(sizes, [&](Index axis, Index place) {
    const Range span{place * extent[axis] / sizes[axis], ceil_div((place + 1) * extent[axis], sizes[axis])};
    return mean_of(span, span.size());
  });
}

Tensor upsample_trilinear3d(const Tensor& x, const Shape& output_size, bool align_corners, double scales_d,
                            double scales_h, double scales_w) {
  Call call("upsample_trilinear3d");
  const Planes planes(call, x, 3);
  call.expect_layout("x", x, "[N, C, D, H, W]");
  const Extent sizes = planes.sizes("output_size", output_size), extent = planes.extent();
  const std::array scales{scales_d, scales_h, scales_w};
  return planes.resampled(sizes, [&](Index axis, Index place) -> Taps {
    if (sizes[axis] == extent[axis]) return {{place, place + 1}};
    const auto from = static_cast<double>(extent[axis]), to = static_cast<double>(sizes[axis]);
    const auto at = static_cast<double>(place);
    const double centred = (at + 0.5) / (scales[axis] > 0 ? scales[axis] : to / from) - 0.5;
    const double source = std::clamp(align_corners ? at * (from - 1) / std::max(to - 1, 1.0) : centred, 0.0, from - 1);
    const auto left = static_cast<Index>(source);
    const double share = source - std::floor(source);
    return {{left, std::min(left + 2, extent[axis])}, static_cast<float>(1 - share), static_cast<float>(share)};
  });
}

Tensor depthwise_conv3d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
                        const Shape& padding, const Shape& dilation) {
  Call call("depthwise_conv3d");
  const Planes planes(call, x, 3);
  const Index channels = planes.leading().back();
  call.expect_floats("weight", weight);
  const Shape shape = shape_of(weight);
  if (shape.size() != 5 || shape[0] != channels || shape[1] != 1) {
    call.refuse("weight", "[" + std::to_string(channels) + ", 1, kD, kH, kW]", to_text(shape));
  }
  call.expect_floats("bias", bias, {channels});
  const Extent kernel = planes.sizes("weight", {shape.begin() + 2, shape.end()}), step = planes.sizes("stride", stride);
  const Extent pad = planes.sizes("padding", padding, 0), gap = planes.sizes("dilation", dilation);
  Extent sizes{};
  for (Index axis = 0; axis < 3; ++axis) {
    const Index room = planes.extent()[axis] + 2 * pad[axis] - (kernel[axis] - 1) * gap[axis] - 1;
    if (room < 0) call.refuse("weight", "no larger, when dilated, than the padded volume", to_text(shape));
    sizes[axis] = room / step[axis] + 1;
  }
  Tensor out = planes.result(sizes);
  if (planes.count() == 0) return out;
  Call::launch(depthwise_conv,
               {planes.input(), planes.extent(), Folded(weight, {channels, kernel[0] * kernel[1] * kernel[2]}),
                Call::view(bias), kernel, step, pad, gap, planes.folded(out, sizes), sizes});
  return out;
}

std::tuple<Tensor, Tensor> pool_fractions(Call call, Index rank, const Tensor& x, const Shape& kernel_size,
                                          const Shape& output_size, const Tensor& random_samples) {
  const Planes planes(call, x, rank);
  const Extent kernel = planes.sizes("kernel_size", kernel_size), sizes = planes.sizes("output_size", output_size);
  for (Index axis = 0; axis < 3; ++axis) {
    if (sizes[axis] + kernel[axis] - 1 <= planes.extent()[axis]) continue;
    call.refuse("output_size", "at most the input's size less kernel_size, plus 1", to_text(output_size));
  }
  const Shape& leading = planes.leading();
  call.expect_floats("random_samples", random_samples, {leading.size() == 2 ? leading[0] : 1, leading.back(), rank});
  Tensor out = planes.result(sizes), indices = planes.result(sizes, DType::i64);
  Call::launch(fractional_max_pool, {planes.input(), planes.extent(), call.rows(random_samples, 1), kernel,
                                     planes.folded(out, sizes), planes.folded(indices, sizes), sizes, call.op()});
  return {out, indices};
}

std::tuple<Tensor, Tensor> fractional_max_pool2d(const Tensor& x, const Shape& kernel_size, const Shape& output_size,
                                                 const Tensor& random_samples) {
  return pool_fractions(Call("fractional_max_pool2d"), 2, x, kernel_size, output_size, random_samples);
}

std::tuple<Tensor, Tensor> fractional_max_pool3d(const Tensor& x, const Shape& kernel_size, const Shape& output_size,
                                                 const Tensor& random_samples) {
  return pool_fractions(Call("fractional_max_pool3d"), 3, x, kernel_size, output_size, random_samples);
}

TEGULA_OPERATOR(avg_pool2d,
                "(Tensor x, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, "
                "int? divisor_override) -> Tensor");
TEGULA_OPERATOR(adaptive_avg_pool2d, "(Tensor x, int[] output_size) -> Tensor");
TEGULA_OPERATOR(upsample_trilinear3d,
                "(Tensor x, int[] output_size, bool align_corners, float scales_d, float scales_h, float scales_w) "
                "-> Tensor");
TEGULA_OPERATOR(depthwise_conv3d,
                "(Tensor x, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation) -> Tensor");
TEGULA_OPERATOR(fractional_max_pool2d,
                "(Tensor x, int[] kernel_size, int[] output_size, Tensor random_samples) -> (Tensor, Tensor)");
TEGULA_OPERATOR(fractional_max_pool3d,
                "(Tensor x, int[] kernel_size, int[] output_size, Tensor random_samples) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tegula::bridge
