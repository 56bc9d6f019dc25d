#include "core/scratch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

namespace tegula::test {
namespace {

std::span<int> take_filled(Scratch& scratch, Index count, int value) {
  const std::span<int> memory(scratch.take<int>(count), count);
  std::ranges::fill(memory, value);
  return memory;
}

bool holds(std::span<int> memory, int value) { return std::ranges::count(memory, value) == std::ssize(memory); }

TEST(Scratch, GivesAlignedMemoryThatOverlapsNothing) {
  // The stack grows between rounds, and the last request is too large for it to keep.
  for (int round = 0; round < 3; ++round) {
    Scratch scratch;
    std::vector<std::span<int>> taken;
    for (const int count : {0, 1, 17, 1000, 5, 5 << 20}) taken.push_back(take_filled(scratch, count, count));
    for (const std::span<int> memory : taken) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.data()) % 64, 0);
      EXPECT_TRUE(holds(memory, static_cast<int>(memory.size())));
    }
  }
}

TEST(Scratch, AnOuterOneOutlivesInnerOnes) {
  Scratch outer;
  const std::span<int> kept = take_filled(outer, 100, 1);
  for (const Index count : {10, 100000, 200000}) {
    Scratch inner;
    take_filled(inner, count, 2);
  }
  take_filled(outer, 100, 3);
  EXPECT_TRUE(holds(kept, 1));
}

TEST(Scratch, EachThreadHasItsOwn) {
  const auto warm_up_and_take = [](int value, auto meanwhile) {
    for (int round = 0; round < 2; ++round) {
      Scratch scratch;
      const std::span<int> memory = take_filled(scratch, 100, value);
      meanwhile();
      EXPECT_TRUE(holds(memory, value));
    }
  };
  warm_up_and_take(1, [&] { std::thread([&] { warm_up_and_take(2, [] {}); }).join(); });
}

TEST(Scratch, AWarmLoopReusesOneBlock) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "under AddressSanitizer each request has an allocation of its own";
#endif
  for (int round = 0; round < 3; ++round) {
    Scratch scratch;
    const char* first = scratch.take<char>(4096);
    const char* second = scratch.take<char>(4096);
    EXPECT_TRUE(round == 0 || second == first + 4096);
  }
}

TEST(Scratch, ThePeakIsTheMostHeldAtOnce) {
  Scratch::reset_peak();
  EXPECT_EQ(Scratch::peak_bytes(), 0);
  Scratch outer;
  outer.take<char>(128);
  for (const Index count : {1024, 256}) Scratch().take<float>(count);
  EXPECT_EQ(Scratch::peak_bytes(), 128 + 4096);
}

TEST(Scratch, PoisonIsNanAndOnlyOnRequest) {
  float value = 1;
  poison_if_asked(&value, sizeof value);
  EXPECT_EQ(value, 1);

  EXPECT_FALSE(set_poisoning(true));
  Scratch scratch;
  const std::span<float> memory(scratch.take<float>(33), 33);
  EXPECT_TRUE(std::ranges::all_of(memory, [](float x) { return std::isnan(x); }));
  EXPECT_TRUE(set_poisoning(false));
}

}  // namespace
}  // namespace tegula::test
