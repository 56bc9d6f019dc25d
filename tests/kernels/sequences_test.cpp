#include "core/sequences.h"

#include <gtest/gtest.h>

#include <array>
#include <limits>
#include <stdexcept>

namespace tegula::test {
namespace {

using Spans = std::vector<std::array<Index, 3>>;

template <class List>
Spans spans_of(const List& list) {
  Spans spans;
  for (Index index = 0; index < list.count(); ++index) {
    spans.push_back({list[index].batch, list[index].tokens.begin, list[index].tokens.end});
  }
  return spans;
}

Sequences packed(std::vector<Index> bounds, Index tokens) {
  return {"test", TensorView::contiguous(bounds.data(), DType::i64, {std::ssize(bounds)}), 1, tokens};
}

TEST(Sequences, AreBatchEntriesUnlessPacked) {
  const Chunks chunks({"test", {}, 2, 5}, 3);
  EXPECT_EQ(spans_of(chunks.sequences()), (Spans{{0, 0, 5}, {1, 0, 5}}));
  EXPECT_EQ(spans_of(chunks), (Spans{{0, 0, 3}, {0, 3, 5}, {1, 0, 3}, {1, 3, 5}}));
  EXPECT_EQ(chunks.of_sequence(1).begin, 2);
  EXPECT_EQ(Chunks({"test", {}, 0, 5}, 3).count(), 0);
  EXPECT_EQ(Chunks({"test", {}, 2, 0}, 3).count(), 0);
}

TEST(Sequences, RestartTheirChunksAndMayBeEmpty) {
  const Chunks chunks(packed({0, 0, 5, 5, 6, 6}, 6), 4);
  EXPECT_EQ(spans_of(chunks.sequences()), (Spans{{0, 0, 0}, {0, 0, 5}, {0, 5, 5}, {0, 5, 6}, {0, 6, 6}}));
  EXPECT_EQ(spans_of(chunks), (Spans{{0, 0, 4}, {0, 4, 5}, {0, 5, 6}}));
  EXPECT_EQ(chunks.of_sequence(2).size(), 0);
  EXPECT_EQ(chunks.of_sequence(3).begin, 2);
}

TEST(Sequences, TakeAnyChunkLength) {
  const Chunks chunks(packed({0, 2, 7}, 7), std::numeric_limits<Index>::max());
  EXPECT_EQ(spans_of(chunks), (Spans{{0, 0, 2}, {0, 2, 7}}));
  EXPECT_EQ(chunks.longest(), 5);
}

TEST(Sequences, RefuseBoundsThatDoNotRiseFromZeroToTheEnd) {
  for (const auto& bounds : std::vector<std::vector<Index>>{{0}, {1, 9}, {-1, 9}, {0, 8}, {0, 10, 9}, {0, 6, 4, 9}}) {
    EXPECT_THROW(packed(bounds, 9), std::invalid_argument) << testing::PrintToString(bounds);
  }
}

}  // namespace
}  // namespace tegula::test
