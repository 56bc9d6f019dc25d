#pragma once

#include "gemm/recipe.h"

namespace tegula::TEGULA_ISA {

// For a float `a` and a b that gemm::quantise made, or its transpose.
Recipe weight_only_recipe(const gemm::Problem& problem);

}  // namespace tegula::TEGULA_ISA
