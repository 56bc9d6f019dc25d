#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <stdexcept>

#include "core/scratch.h"
#include "experts/moe/kernel.h"
#include "fixtures.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Moe);

using Integers = std::vector<std::int32_t>;

TensorView view_of(Integers& integers, std::initializer_list<Index> sizes) {
  return TensorView::contiguous(integers.data(), DType::i32, sizes);
}

// Each token chooses two of three experts.
struct Layer {
  static constexpr Index kExperts = 3;

  Layer(Index tokens, Index width, Index inner, DType dtype, Layout layout = Layout::contiguous)
      : ids(2 * tokens),
        x(Tensor::random({tokens, width}, dtype, layout)),
        w1(Tensor::random({kExperts, 2 * inner, width}, dtype, layout, -0.25, 0.25)),
        w2(Tensor::random({kExperts, width, inner}, dtype, layout, -0.25, 0.25)),
        weights(Tensor::random({tokens, 2}, dtype, layout)),
        out(Tensor::nans({tokens, width}, dtype, layout)) {
    for (Index choice = 0; choice < 2 * tokens; ++choice) ids[choice] = static_cast<int>(choice * 2 / 3 % kExperts);
  }

  void run() { fused_moe({x, {w1}, {w2}, weights, view_of(ids, {x.sizes[0], 2}), out, w2.sizes[2], kExperts}); }

  std::vector<double> expected() const {
    const Index width = x.sizes[1];
    const Index inner = w2.sizes[2];
    const std::vector<double> tokens = x.values(), first = w1.values(), second = w2.values(), shares = weights.values();
    std::vector<double> sums(tokens.size());
    for (Index choice = 0; choice < std::ssize(ids); ++choice) {
      const double* token = &tokens[choice / 2 * width];
      const Index expert = ids[choice];
      const auto project = [&](Index row) {
        return std::inner_product(token, token + width, &first[(expert * 2 * inner + row) * width], 0.0);
      };
      for (Index row = 0; row < inner; ++row) {
        const double hidden = shares[choice] * reference::silu(project(row)) * project(inner + row);
        for (Index col = 0; col < width; ++col) {
          sums[choice / 2 * width + col] += hidden * second[(expert * width + col) * inner + row];
        }
      }
    }
    return sums;
  }

  Integers ids;
  Tensor x, w1, w2, weights, out;
};

TEST_P(Moe, TheFusedLayerMatchesTheReference) {
  for (const Index tokens : {1, 25}) {
    for (const DType dtype : {DType::f32, DType::f16}) {
      for (const Layout layout : kLayouts) {
        Layer layer(tokens, 70, 67, dtype, layout);
        layer.run();
        ASSERT_TRUE(is_close(layer.out, layer.expected(), product_tolerance(70 + 2 * 67)))
            << tokens << ", " << dtype << ", " << layout;
      }
    }
  }
}

TEST_P(Moe, ScratchMemoryDoesNotGrowWithTheTokens) {
  const auto peak_for = [](Index tokens) {
    Layer layer(tokens, 8, 16, DType::bf16);
    Scratch::reset_peak();
    layer.run();
    return Scratch::peak_bytes();
  };
  EXPECT_LT(peak_for(20000), 2 * peak_for(2000));
}

TEST_P(Moe, AStrayIdIsRefusedBeforeAnythingIsWritten) {
  Layer layer(3000, 4, 4, DType::f32);
  const std::vector<double> zeros(layer.out.values().size());
  layer.out.assign(zeros);
  layer.ids.back() = Layer::kExperts;
  EXPECT_THROW(layer.run(), std::invalid_argument);
  EXPECT_TRUE(is_close(layer.out, zeros, 0));
}

TEST_P(Moe, RoutingRanksEveryExpert) {
  for (const Index experts : {1, 7, 16, 45}) {
    const Tensor logits = Tensor::random({1, experts}, DType::bf16, Layout::scattered, -4, 4);
    const Tensor weights = Tensor::nans({1, experts});
    Integers ids(experts);
    moe_topk({logits, {}, weights, view_of(ids, {1, experts}), Scoring::sigmoid});

    const std::vector<double> values = logits.values();
    Integers order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int id) { return std::pair(-values[id], id); });
    std::vector<double> scores(experts);
    std::ranges::transform(order, scores.begin(), [&](int id) { return 1 / (1 + std::exp(-values[id])); });
    EXPECT_EQ(ids, order);
    EXPECT_TRUE(is_close(weights, scores, 1e-6));
  }
}

TEST_P(Moe, CombiningUndoesSortingAndExpanding) {
  Integers ids{2, 0, 1, 2, 2, 0};
  Integers tokens(6), rows(6), offs(4);
  moe_sort({view_of(ids, {3, 2}), view_of(tokens, {6}), view_of(rows, {3, 2}), view_of(offs, {4})});
  EXPECT_EQ(tokens, (Integers{0, 2, 1, 0, 1, 2}));
  EXPECT_EQ(offs, (Integers{2, 3, 6, 6}));

  const Tensor x = Tensor::random({3, 45}, DType::bf16, Layout::transposed);
  const Tensor expanded = Tensor::nans({6, 45}, DType::bf16);
  moe_expand({x, view_of(tokens, {6}), expanded});
  Tensor weights = Tensor::nans({3, 2});
  weights.assign({0.25, 0.75, 0.5, 0.5, 2, -1});
  const Tensor out = Tensor::nans({3, 45}, DType::f32, Layout::padded);
  moe_combine({expanded, weights, view_of(rows, {3, 2}), {}, out});
  EXPECT_TRUE(is_close(out, x.values(), 0));
}

}  // namespace
}  // namespace tegula::test
