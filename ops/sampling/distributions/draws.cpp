// The distributions whose parameters are tensors.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/executor.h"
#include "core/number_text.h"
#include "core/portable.h"
#include "sampling/distributions/variates.h"
#include "tile/tile.h"

namespace tegula::portable {
namespace {

// So many draws take as long as streaming kElementsWorthATask.
constexpr Index kBlock = 256;
using Block = std::array<float, kBlock>;

constexpr float kSmallest = std::numeric_limits<float>::min(), kLargest = std::numeric_limits<float>::max();

struct Domain {
  const char* requirement;
  float lowest, highest;
  bool is_whole = false;

  bool holds(float value) const {
    return value >= lowest && value <= highest &&
           (!is_whole || value >= 0x1p23f || static_cast<float>(static_cast<int>(value)) == value);
  }
};

constexpr Domain kPositive{"finite and positive", kSmallest, kLargest};
constexpr Domain kNotNegative{"finite and at least 0", 0, kLargest};
constexpr Domain kCount{"whole and at least 0", 0, kLargest, true};
constexpr Domain kChance{"in [0, 1]", 0, 1};

Tile row_of(float* values, Index count) { return {values, 1, count, round_up(count, Tile::kPadding)}; }

// Calls task(row, cols) on all threads, for blocks of at most kBlock elements.
void for_each_block(const MatrixView& matrix, Index grain, FunctionRef<void(Index, Range)> task) {
  const Index per_row = ceil_div(matrix.cols, kBlock);
  parallel_ranges(matrix.rows * per_row, grain, [&](Range blocks) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Index first = block % per_row * kBlock;
      task(block / per_row, {first, std::min(matrix.cols, first + kBlock)});
    }
  });
}

void expect_within(const char* op, const char* argument, const MatrixView& values, const Domain& domain) {
  for_each_block(values, kElementsWorthATask / kBlock, [&](Index row, Range cols) {
    Block block;
    tile::load(row_of(block.data(), kBlock), values.block(row, cols.begin, 1, cols.size()));
    for (Index at = 0; at < cols.size(); ++at) {
      if (!domain.holds(block[at])) refuse(op, argument, domain.requirement, number_text(block[at]));
    }
  });
}

// Calls draw(uniforms, at) for the places first + at. The generator's rounds are one long chain, so the first words of
// many places are made together, where the CPU can overlap them.
template <class Draw>
void for_each_place(std::uint64_t seed, Distribution distribution, Index first, Index count, Draw draw) {
  constexpr Index kTogether = 64;
  std::array<Uniforms, kTogether> uniforms;
  for (Index done = 0; done < count; done += kTogether) {
    const Index some = std::min(kTogether, count - done);
    for (Index at = 0; at < some; ++at) uniforms[at] = {seed, distribution, first + done + at};
    for (Index at = 0; at < some; ++at) draw(uniforms[at], done + at);
  }
}

// A draw is never 0, so that its logarithm is finite.
float positive(double draw) { return std::max(static_cast<float>(draw), kSmallest); }

double draw_one(Distribution distribution, Uniforms& uniforms, double first, double second) {
  if (distribution == Distribution::binomial) return binomial_variate(uniforms, first, second);
  if (distribution == Distribution::poisson) return poisson_variate(uniforms, first);
  const auto [base, log_factor] = gamma_variate(uniforms, first);
  return positive(log_factor == 0 ? base : base * std::exp(log_factor));
}

// Calls task(row, values, scratch) on all threads, with each row in fp32.
void for_each_row(const MatrixView& matrix, Index grain, FunctionRef<void(Index, float*, Scratch&)> task) {
  parallel_ranges(matrix.rows, grain, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      Scratch scratch;
      const Tile values = Tile::uninitialised(scratch, 1, matrix.cols);
      tile::load(values, matrix.row_range({row, row + 1}));
      task(row, values.data, scratch);
    }
  });
}

void draw_with_replacement(Index* out, Index draws, const float* weights, Index count, std::uint64_t seed, Index row,
                           Scratch& scratch) {
  auto* sums = scratch.take<double>(count);
  double total = 0;
  for (Index at = 0; at < count; ++at) sums[at] = total += weights[at];
  parallel_for(ceil_div(draws, kBlock), [&](Index block) {
    const Index first = block * kBlock, some = std::min(kBlock, draws - first);
    // A target is positive and at most the total, so the first sum that reaches it has a weight.
    std::array<double, kBlock> targets;
    for_each_place(seed, Distribution::multinomial, row * draws + first, some,
                   [&](Uniforms& uniforms, Index at) { targets[at] = uniforms.next_fine() * total; });
    // The searches advance together, so that none waits for its own last step.
    Index* found = out + first;
    std::fill_n(found, some, 0);
    for (Index left = count; left > 1; left -= left / 2) {
      const Index half = left / 2;
      for (Index at = 0; at < some; ++at) found[at] += half & -Index{sums[found[at] + half - 1] < targets[at]};
    }
  });
}

// Each outcome waits for an exponential time, at its weight's rate, and the first to arrive are drawn.
void draw_without_replacement(Index* out, Index draws, const float* weights, Index count, std::uint64_t seed, Index row,
                              Scratch& scratch) {
  // A heap of the earliest so far, with the latest of them on top.
  auto* arrivals = scratch.take<std::pair<double, Index>>(draws);
  Index held = 0;
  for (Index at = 0; at < count && draws > 0; ++at) {
    if (weights[at] == 0) continue;
    const double uniform = Uniforms(seed, Distribution::multinomial, row * count + at).next_fine();
    // -log(u) exceeds 1 - u, which rules most outcomes out with no logarithm.
    if (held == draws && 1 - uniform > arrivals->first * weights[at]) continue;
    const std::pair arrival{-std::log(uniform) / weights[at], at};
    if (held == draws) {
      if (arrival >= *arrivals) continue;
      std::pop_heap(arrivals, arrivals + held--);
    }
    arrivals[held++] = arrival;
    std::push_heap(arrivals, arrivals + held);
  }
  std::sort(arrivals, arrivals + held);
  for (Index draw = 0; draw < held; ++draw) out[draw] = arrivals[draw].second;
}

}  // namespace

void draw_each(const DrawEachParams& params) {
  const MatrixView first = params.first.matrix();
  if (params.distribution == Distribution::binomial) {
    expect_within("binomial", "count", first, kCount);
    expect_within("binomial", "prob", params.second.matrix(), kChance);
  } else if (params.distribution == Distribution::poisson) {
    expect_within("poisson", "x", first, kNotNegative);
  } else {
    expect_within("gamma", "alpha", first, kPositive);
  }
  for_each_block(first, 1, [&](Index, Range some) {
    Block values, seconds{};
    tile::load(row_of(values.data(), kBlock), first.col_range(some));
    if (params.second) tile::load(row_of(seconds.data(), kBlock), params.second.matrix().col_range(some));
    for_each_place(params.seed, params.distribution, some.begin, some.size(), [&](Uniforms& uniforms, Index at) {
      values[at] = static_cast<float>(draw_one(params.distribution, uniforms, values[at], seconds[at]));
    });
    tile::store(params.out.matrix().col_range(some), row_of(values.data(), kBlock));
  });
}

void draw_dirichlet(const DirichletParams& params) {
  const MatrixView alpha = params.alpha.matrix();
  expect_within("dirichlet", "alpha", alpha, kPositive);
  const Index count = alpha.cols;
  if (count == 0) return;
  for_each_row(alpha, ceil_div(kBlock, count), [&](Index row, float* values, Scratch& scratch) {
    auto* draws = scratch.take<GammaDraw>(count);
    double largest = -std::numeric_limits<double>::infinity();
    for_each_place(params.seed, Distribution::dirichlet, row * count, count, [&](Uniforms& uniforms, Index at) {
      draws[at] = gamma_variate(uniforms, values[at]);
      largest = std::max(largest, draws[at].log_factor);
    });
    // Relative to the largest factor, one term survives however small the shapes are.
    double total = 0;
    for (Index at = 0; at < count; ++at) {
      if (draws[at].log_factor != largest) draws[at].base *= std::exp(draws[at].log_factor - largest);
      total += draws[at].base;
    }
    for (Index at = 0; at < count; ++at) values[at] = positive(draws[at].base / total);
    tile::store(params.out.matrix().row_range({row, row + 1}), row_of(values, count));
  });
}

void draw_multinomial(const MultinomialParams& params) {
  const MatrixView weights = params.weights.matrix();
  const Index draws = params.out.sizes[1], needed = params.replaces ? 1 : std::max<Index>(draws, 1);
  expect_within("multinomial", "x", weights, kNotNegative);
  for_each_row(weights, ceil_div(kElementsWorthATask, weights.cols + 1), [&](Index row, float* values, Scratch&) {
    if (const Index possible = weights.cols - std::count(values, values + weights.cols, 0.0f); possible < needed) {
      refuse("multinomial", "x", "positive in " + std::to_string(needed) + " or more places of each row",
             std::to_string(possible) + " in row " + std::to_string(row));
    }
  });
  const auto draw = params.replaces ? draw_with_replacement : draw_without_replacement;
  for_each_row(weights, ceil_div(4 * kBlock, weights.cols + draws + 1),
               [&](Index row, float* values, Scratch& scratch) {
                 draw(static_cast<Index*>(params.out.data) + row * draws, draws, values, weights.cols, params.seed, row,
                      scratch);
               });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(draw_each);
TEGULA_PORTABLE_KERNEL(draw_dirichlet);
TEGULA_PORTABLE_KERNEL(draw_multinomial);
