#pragma once

// Random draws. Each depends only on the seed, the distribution, its parameters and its place in the contiguous result.

#include <cstdint>

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// The number is part of the generator's counter, so that distributions are independent under one seed.
enum class Distribution : std::uint8_t {
  cauchy,
  exponential,
  geometric,
  log_normal,
  binomial,
  poisson,
  gamma,
  dirichlet,
  multinomial
};

// The first four, whose parameters are the same for every element.
struct FillParams {
  Distribution distribution;
  std::uint64_t seed;
  double first;    // median, rate, chance of success, or mean of the logarithm
  double second;   // half width, or deviation of the logarithm
  TensorView out;  // [n]
};

// The next three, with parameters for each element.
struct DrawEachParams {
  Distribution distribution;
  std::uint64_t seed;
  TensorView first;   // [n]: count, rate or shape
  TensorView second;  // [n]: the binomial's chance of success
  TensorView out;     // [n]
};

struct DirichletParams {
  std::uint64_t seed;
  TensorView alpha;  // [rows, K]
  TensorView out;    // [rows, K]
};

struct MultinomialParams {
  std::uint64_t seed;
  bool replaces;
  TensorView weights;  // [rows, K]
  TensorView out;      // int64 [rows, draws], contiguous
};

TEGULA_API extern const Kernel<FillParams> fill_with_draws;
TEGULA_API extern const Kernel<DrawEachParams> draw_each;
TEGULA_API extern const Kernel<DirichletParams> draw_dirichlet;
TEGULA_API extern const Kernel<MultinomialParams> draw_multinomial;

}  // namespace tegula
