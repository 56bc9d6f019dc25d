#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <vector>

#include "core/tensor_view.h"

namespace tegula {

std::ostream& operator<<(std::ostream& stream, DType dtype);

namespace test {

enum class Layout : std::uint8_t {
  contiguous,
  transposed,  // the last two dimensions lie in the other order
  padded,      // rows are three elements longer than they look
  scattered,   // no stride is 1
};

std::ostream& operator<<(std::ostream& stream, Layout layout);

inline constexpr std::array kFloatTypes = {DType::f32, DType::bf16, DType::f16};
inline constexpr std::array kLayouts = {Layout::contiguous, Layout::transposed, Layout::padded, Layout::scattered};

using Shape = std::vector<Index>;

// A view that owns its memory, and not a byte more, so that AddressSanitizer sees any overrun. Copies share it.
class Tensor : public TensorView {
 public:
  // Stands for an argument that is left out.
  Tensor() = default;

  static Tensor nans(const Shape& shape, DType dtype = DType::f32, Layout layout = Layout::contiguous);
  // Uniform, and the same on every run of a test. What lies between the elements is NaN.
  static Tensor random(const Shape& shape, DType dtype = DType::f32, Layout layout = Layout::contiguous,
                       double low = -1, double high = 1);
  // The values are in row-major order.
  static Tensor of(const std::vector<double>& values, const Shape& shape, DType dtype = DType::f32,
                   Layout layout = Layout::contiguous);

  // The elements in row-major order.
  std::vector<double> values() const;
  void assign(const std::vector<double>& values);

  // Whether what lies between the elements is as it was.
  bool gaps_are_intact() const;

 private:
  std::vector<Index> offsets() const;

  std::shared_ptr<std::vector<std::byte>> memory_;
};

// Passes if each element is what rounding could make of a number within `tolerance` of the expected one, and nothing
// between the elements was written.
testing::AssertionResult is_close(const Tensor& actual, const std::vector<double>& expected, double tolerance);

// The row-major product of a [m, k] and b [k, n].
std::vector<double> product(const Tensor& a, const Tensor& b);

// What fp32 may lose in summing `depth` products of numbers in [-1, 1] with random signs. The partial sums grow as the
// root of the depth, and so does the sum of their rounding errors.
inline double product_tolerance(Index depth) { return 0x1p-23 * static_cast<double>(depth + 8); }

}  // namespace test
}  // namespace tegula
