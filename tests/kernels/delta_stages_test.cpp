#include <cmath>
#include <stdexcept>

#include "fixtures.h"
#include "linear_attention/delta_stages/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

constexpr Index kKeyHeads = 1;
constexpr Index kHeads = 2;
constexpr Index kKeyWidth = 19;
constexpr Index kValueWidth = 35;
constexpr Index kChunk = 37;
constexpr Index kTokens = 85;
constexpr std::array<Index, 5> kBounds = {0, 1, 1, 77, kTokens};
constexpr Index kSequences = 4;
constexpr Index kChunks = 5;

// For fp32 tensors [B, H, T, D] with B = 1, whose heads may be shared and whose channels may be one for all.
float& at(const TensorView& tensor, Index head, Index token, Index channel) {
  const MatrixView rows = tensor.matrix_at(0, head * tensor.sizes[1] / kHeads);
  return *static_cast<float*>(rows.at(token, rows.cols == 1 ? 0 : channel));
}

struct Layer {
  Layer(Index gate_width, double lowest_gate, double highest_gate, Layout layout)
      : layout(layout), g(random(kHeads, gate_width, lowest_gate, highest_gate)), sums(blank(gate_width)) {
    // Multiples of 1/64 sum exactly, so the reference may take the gates themselves.
    std::vector<double> gates = g.values();
    for (double& gate : gates) gate = std::round(gate * 64) / 64;
    g.assign(gates);
    chunk_cumsum({chunking, g, sums});
  }

  Tensor random(Index heads, Index width, double low, double high) const {
    return Tensor::random({1, heads, kTokens, width}, DType::f32, layout, low, high);
  }
  Tensor blank(Index width) const { return Tensor::nans({1, kHeads, kTokens, width}, DType::f32, layout); }

  // Calls function(head, token, first token of its chunk, end of its chunk).
  template <class Function>
  static void for_each_row(Function function) {
    for (Index head = 0; head < kHeads; ++head) {
      for (Index sequence = 0; sequence < kSequences; ++sequence) {
        for (Index token = kBounds[sequence]; token < kBounds[sequence + 1]; ++token) {
          const Index first = token - (token - kBounds[sequence]) % kChunk;
          function(head, token, first, std::min(first + kChunk, kBounds[sequence + 1]));
        }
      }
    }
  }

  Layout layout;
  std::array<Index, 5> bounds = kBounds;
  Chunking chunking{"test", kChunk, TensorView::contiguous(bounds.data(), DType::i64, {kSequences + 1})};
  Tensor q = random(kKeyHeads, kKeyWidth, -0.3, 0.3);
  Tensor k = random(kKeyHeads, kKeyWidth, -0.3, 0.3);
  Tensor v = random(kHeads, kValueWidth, -1, 1);
  Tensor beta = random(kHeads, 1, 0, 2);
  Tensor g;
  Tensor sums;
};

// Turns L into the inverse of I + L, by substitution.
void invert(const Tensor& scores) {
  Layer::for_each_row([&](Index head, Index token, Index first, Index /*end*/) {
    for (Index col = 0; col < token - first; ++col) {
      double sum = 0;
      for (Index j = col; j < token - first; ++j) sum += at(scores, head, token, j) * at(scores, head, first + j, col);
      at(scores, head, token, col) = static_cast<float>(-sum);
    }
    at(scores, head, token, token - first) = 1;
  });
}

// Token by token. Returns the output, and advances `states` [N, H, K, V].
std::vector<double> recurrence(const Layer& x, std::vector<double>& states) {
  std::vector<double> out(kHeads * kTokens * kValueWidth);
  Layer::for_each_row([&](Index head, Index token, Index /*first*/, Index /*end*/) {
    const Index sequence = std::ranges::upper_bound(kBounds, token) - kBounds.begin() - 1;
    for (Index col = 0; col < kValueWidth; ++col) {
      double* column = &states[(sequence * kHeads + head) * kKeyWidth * kValueWidth + col];
      double error = at(x.v, head, token, col);
      for (Index row = 0; row < kKeyWidth; ++row) {
        column[row * kValueWidth] *= std::exp(double{at(x.g, head, token, row)});
        error -= column[row * kValueWidth] * at(x.k, head, token, row);
      }
      for (Index row = 0; row < kKeyWidth; ++row) {
        column[row * kValueWidth] += error * at(x.beta, head, token, 0) * at(x.k, head, token, row);
        out[(head * kTokens + token) * kValueWidth + col] += column[row * kValueWidth] * at(x.q, head, token, row);
      }
    }
  });
  return out;
}

TEGULA_SUITE_ON_EACH_ISA(DeltaStages);

TEST_P(DeltaStages, ChainIntoTheRecurrence) {
  Tensor causal = Tensor::nans({kChunk, kChunk});
  std::vector<double> ones(kChunk * kChunk);
  for (Index row = 0; row < kChunk; ++row) std::fill_n(&ones[row * kChunk], row + 1, 1);
  causal.assign(ones);

  for (const Index gate_width : {Index{1}, kKeyWidth}) {
    for (const Layout layout : kLayouts) {
      const Layer x(gate_width, layout == Layout::padded ? -60 : -0.3, 0.05, layout);
      const Shape last_states{kSequences, kHeads, kKeyWidth, kValueWidth};
      const Tensor initial = Tensor::random(last_states, DType::f32, layout);
      const Tensor final = Tensor::nans(last_states, DType::f32, layout);
      const Tensor states = Tensor::nans({kChunks, kHeads, kKeyWidth, kValueWidth}, DType::f32, layout);
      const Tensor scores = x.blank(kChunk);
      const Tensor w = x.blank(kKeyWidth);
      const Tensor u = x.blank(kValueWidth);
      const Tensor corrected = x.blank(kValueWidth);
      const Tensor out = x.blank(kValueWidth);

      chunk_scores({x.chunking, x.k, x.sums, x.beta, {}, scores});
      invert(scores);
      chunk_wy({x.chunking, x.k, x.v, x.sums, x.beta, scores, w, u});
      // So many threads share out the columns of each state.
      const Threads threads(layout == Layout::scattered ? 2 * kSequences * kHeads : 3);
      chunk_states({x.chunking, x.k, w, u, x.sums, initial, states, corrected, final});
      chunk_output({x.chunking, x.q, x.k, corrected, states, x.sums, causal, out});

      std::vector<double> expected = initial.values();
      const double tolerance = product_tolerance(kTokens + kKeyWidth);
      ASSERT_TRUE(is_close(out, recurrence(x, expected), tolerance)) << gate_width << " gates, " << layout;
      ASSERT_TRUE(is_close(final, expected, tolerance)) << gate_width << " gates, " << layout;
    }
  }
}

TEST_P(DeltaStages, ScoresTakeAnyMask) {
  for (const Index gate_width : {Index{1}, kKeyWidth}) {
    const Layer x(gate_width, -0.1, 0.1, Layout::contiguous);
    const Tensor mask = Tensor::random({kChunk, kChunk}, DType::bf16, Layout::transposed);
    const Tensor scores = x.blank(kChunk);
    chunk_scores({x.chunking, x.k, x.sums, x.beta, mask, scores});

    const std::vector<double> weights = mask.values();
    std::vector<double> expected(kHeads * kTokens * kChunk);
    Layer::for_each_row([&](Index head, Index i, Index first, Index end) {
      for (Index j = first; j < end; ++j) {
        for (Index d = 0; d < kKeyWidth; ++d) {
          expected[(head * kTokens + i) * kChunk + j - first] +=
              weights[(i - first) * kChunk + j - first] * at(x.beta, head, i, 0) * at(x.k, head, i, d) *
              at(x.k, head, j, d) * std::exp(double{at(x.sums, head, i, d)} - at(x.sums, head, j, d));
        }
      }
    });
    ASSERT_TRUE(is_close(scores, expected, product_tolerance(kKeyWidth))) << gate_width << " gates";
  }
}

TEST_P(DeltaStages, AWrongNumberOfStatesIsRefused) {
  const Layer x(1, -1, 0, Layout::contiguous);
  const Tensor states = Tensor::nans({kChunks - 1, kHeads, kKeyWidth, kValueWidth});
  const Tensor mask = Tensor::random({kChunk, kChunk});
  const Tensor out = x.blank(kValueWidth);
  EXPECT_THROW(chunk_states({x.chunking, x.k, x.blank(kKeyWidth), x.v, x.sums, {}, states, out, {}}),
               std::invalid_argument);
  EXPECT_THROW(chunk_output({x.chunking, x.q, x.k, x.v, states, x.sums, mask, out}), std::invalid_argument);
}

}  // namespace
}  // namespace tegula::test
