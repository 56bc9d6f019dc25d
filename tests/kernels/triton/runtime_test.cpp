// What generated kernels are written in.

#include <gtest/gtest.h>

#include <cmath>

#include "triton/host/narrow_floats.h"
#include "triton/runtime/kernel.h"

namespace tegula::TEGULA_ISA::triton {
namespace {

template <Scalar Format>
void expect_every_code_to_survive() {
  for (int code = 0; code < 256; ++code) {
    const float value = decode<Format>(static_cast<i8>(code));
    const float expected = ::tegula::triton::FloatFormat::of(Format).decode(code);
    EXPECT_TRUE(value == expected || (std::isnan(value) && std::isnan(expected))) << code;
    EXPECT_TRUE(!std::isfinite(value) || encode<Format>(value) == static_cast<i8>(code)) << code;
  }
}

TEST(TritonRuntime, EightBitFloatsSurviveARoundTrip) {
  expect_every_code_to_survive<Scalar::f8e4m3>();
  expect_every_code_to_survive<Scalar::f8e5m2>();
}

TEST(TritonRuntime, NoDivisorTraps) {
  EXPECT_EQ(divide(i64{INT64_MIN}, i64{-1}), INT64_MIN);
  EXPECT_EQ(modulo(7, 0), 7);
  const V<i32, 4> quotients = divide(V<i32, 4>{-7, 7, 7, INT32_MAX}, V<i32, 4>{2, -2, 0, 1});
  EXPECT_EQ((std::array{quotients[0], quotients[1], quotients[2], quotients[3]}), (std::array{-3, -3, 7, INT32_MAX}));
}

TEST(TritonRuntime, AStoreIsNotComputedOverWhatItReads) {
  Axis axis{16, 4, 0, 16};
  const Access access{0, Scalar::f32, 1, &axis, 4096};
  Index stride = 0;
  const Lease before{nullptr, 4032, 4096}, across{nullptr, 4036, 4100};
  EXPECT_NE(whole_destination(access, &before, 1, &stride), nullptr);
  EXPECT_EQ(whole_destination(access, &across, 1, &stride), nullptr);
  axis.end = 15;
  EXPECT_EQ(whole_destination(access, &before, 1, &stride), nullptr);
}

}  // namespace
}  // namespace tegula::TEGULA_ISA::triton
