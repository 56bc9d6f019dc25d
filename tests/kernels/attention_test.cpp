#include <algorithm>
#include <cmath>
#include <numeric>

#include "attention/attend/kernel.h"
#include "attention/merge_attention/kernel.h"
#include "attention/paged_cache/kernel.h"
#include "fixtures.h"
#include "tensor.h"

namespace tegula::test {
namespace {

constexpr double kTolerance = 2e-6;

TensorView integers(std::vector<std::int64_t>& values, std::initializer_list<Index> sizes) {
  return TensorView::contiguous(values.data(), DType::i64, sizes);
}

// Causal attention of one sequence, whose tensors are [1, S, H, D].
struct Attention {
  Attention(Index queries, Index keys, Index width, DType dtype, Layout layout = Layout::contiguous)
      : q(Tensor::random({1, queries, 4, width}, dtype, layout)),
        k(Tensor::random({1, keys, 2, width}, dtype, layout)),
        v(Tensor::random({1, keys, 2, width + 16}, dtype, layout)),
        out(Tensor::nans({1, queries, 4, width + 16}, dtype, layout)),
        lse(Tensor::nans({1, queries, 4})) {
    params.q = q;
    params.k = k;
    params.v = v;
    params.out = out;
    params.lse = lse;
    params.scale = 0.25f;
    params.window_right = 0;
  }

  std::vector<double> expected() const {
    const std::vector<double> qs = q.values();
    const std::vector<double> ks = k.values();
    const std::vector<double> vs = v.values();
    const Index width = q.sizes[3];
    const Index value_width = v.sizes[3];
    std::vector<double> result(out.row_count() * value_width);
    for (Index row = 0; row < q.row_count(); ++row) {
      const Index place = row / 4 + k.sizes[1] - q.sizes[1];
      const Index first = params.window_left < 0 ? 0 : std::max<Index>(place - params.window_left, 0);
      double total = 0;
      for (Index key = first; key <= place; ++key) {
        const Index key_row = 2 * key + row % 4 / 2;
        const double* query = &qs[row * width];
        const double weight = std::exp(0.25 * std::inner_product(query, query + width, &ks[key_row * width], 0.0));
        total += weight;
        for (Index col = 0; col < value_width; ++col) {
          result[row * value_width + col] += weight * vs[key_row * value_width + col];
        }
      }
      for (Index col = 0; col < value_width && total > 0; ++col) result[row * value_width + col] /= total;
    }
    return result;
  }

  Tensor q, k, v, out, lse;
  AttentionParams params;
};

TEGULA_SUITE_ON_EACH_ISA(Attend);

TEST_P(Attend, TakesEveryTypeAndLayoutByBothMethods) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      for (const auto [queries, keys, width] : {std::array<Index, 3>{3, 101, 32}, {1, 5, 7}, {37, 33, 18}}) {
        const Attention call(queries, keys, width, dtype, layout);
        attend(call.params);
        EXPECT_TRUE(is_close(call.out, call.expected(), kTolerance)) << dtype << ' ' << layout << ' ' << queries;
      }
    }
  }
}

TEST_P(Attend, SharesALongContextAmongThreads) {
  const Threads threads(5);
  const Attention call(1, 2000, 16, DType::bf16);
  attend(call.params);
  EXPECT_EQ(threads.phases().front(), 5);
  EXPECT_TRUE(is_close(call.out, call.expected(), kTolerance));
}

TEST_P(Attend, NeedsNoMoreScratchForALongerPrompt) {
  const Threads threads(1);
  const auto peak_for = [](Index tokens) {
    Attention call(tokens, tokens, 112, DType::bf16);
    call.params.window_left = 0;
    Scratch::reset_peak();
    attend(call.params);
    return Scratch::peak_bytes();
  };
  const Index least = peak_for(1000);
  EXPECT_LE(peak_for(4000), least * 3 / 2);
}

TEST_P(Attend, ReadsOnlyTheWrittenRowsOfACacheWithinItsWindow) {
  for (const Index queries : {2, 20}) {
    Attention call(queries, 110, 16, DType::f16);
    const Tensor k_cache = Tensor::nans({14, 2, 8, 16}, DType::f16);
    const Tensor v_cache = Tensor::nans({14, 2, 8, 32}, DType::f32);
    std::vector<std::int64_t> table(14);
    std::iota(table.rbegin(), table.rend(), 0);
    std::vector<std::int64_t> slots(110);
    for (Index key = 0; key < 110; ++key) slots[key] = key < 30 ? -1 : table[key / 8] * 8 + key % 8;
    write_paged_cache(
        {{{{call.k.select(0, 0), k_cache, {}}, {call.v.select(0, 0), v_cache, {}}}}, integers(slots, {110})});

    std::vector<std::int64_t> length{110};
    table[0] = 99;
    call.params.k = k_cache.transposed(1, 2);
    call.params.v = v_cache.transposed(1, 2);
    call.params.block_tables = integers(table, {1, 14});
    call.params.context_lens = integers(length, {1});
    EXPECT_THROW(attend(call.params), std::invalid_argument);
    call.params.window_left = 80 - queries;
    attend(call.params);
    EXPECT_TRUE(is_close(call.out, call.expected(), kTolerance));
  }
}

TEST_P(Attend, MergesTwoPartsIntoTheWhole) {
  const Attention whole(9, 60, 5, DType::f32);
  const Attention early(9, 60, 5, DType::f32);
  const Attention late(9, 60, 5, DType::f32);
  for (const Attention* part : {&early, &late}) {
    AttentionParams params = whole.params;
    params.out = part->out;
    params.lse = part->lse;
    params.window_right = part == &early ? -1 : 0;
    for (TensorView* view : {&params.k, &params.v}) {
      if (part == &late) view->data = view->select(1, 30).data;
      view->sizes[1] = 30;
    }
    attend(params);
  }
  merge_attention({{{{early.out, early.lse}, {late.out, late.lse}}}, {whole.out, whole.lse}});
  EXPECT_TRUE(is_close(whole.out, whole.expected(), kTolerance));
}

TEST_P(Attend, CopiesBlocksAsIfAllWereReadFirst) {
  for (const Layout layout : kLayouts) {
    const Tensor cache = Tensor::random({4, 2, 3}, DType::bf16, layout);
    std::vector<double> expected = cache.values();
    std::rotate(expected.begin(), expected.begin() + 6, expected.begin() + 18);
    std::vector<std::int64_t> pairs{1, 0, 2, 1, 0, 2};
    copy_blocks({cache, cache, integers(pairs, {3, 2})});
    EXPECT_TRUE(is_close(cache, expected, 0));
  }
}

}  // namespace
}  // namespace tegula::test
