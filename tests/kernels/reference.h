#pragma once

// Scalar definitions in double precision, which share nothing with the code under test.

#include <cstdint>

#include "core/activation.h"
#include "core/dtype.h"

namespace tegula::test::reference {

double from_half(DType dtype, std::uint16_t bits);
// To nearest even.
std::uint16_t to_half(DType dtype, double value);
// The distance between the type's values at this magnitude.
double ulp(DType dtype, double value);

double sigmoid(double x);
double softplus(double x);
double silu(double x);
double silu_slope(double x);
double gelu(double x);
double gelu_tanh(double x);
double activate(Activation activation, double x);

}  // namespace tegula::test::reference
