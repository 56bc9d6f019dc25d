#include "gemm/tuning.h"

#include <array>
#include <atomic>
#include <thread>

#include "fixtures.h"
#include "gemm/gemm.h"

namespace tegula::test {
namespace {

using gemm::Instance;
using gemm::Problem;

// Choosing reads no data.
Problem shaped(Index m, Index n, Index k) {
  const auto rows = [](Index height, Index width) { return MatrixView{nullptr, DType::f32, height, width, width, 1}; };
  return {rows(m, k), rows(k, n), rows(m, n)};
}

gemm::TuningKey key(const Problem& problem) { return gemm::tuning_key(problem, thread_count()); }

// An instance that can compute the problem, and that nobody would choose for it untuned.
const Instance* outsider(const Problem& problem) {
  for (const Instance& instance : gemm::manifest()) {
    if (instance.refusal(problem) == nullptr && &instance != &gemm::untuned_choice(problem)) return &instance;
  }
  return nullptr;
}

void set_winner(const Problem& problem, const Instance* instance, Isa isa = active_isa()) {
  gemm::set_winners(std::array{gemm::Winner{isa, key(problem), instance}});
}

bool is_untuned(const Problem& problem) { return &gemm::choose(problem) == &gemm::untuned_choice(problem); }

class Tuning : public OnIsa {
 protected:
  void SetUp() override {
    if (winner_ == nullptr) GTEST_SKIP() << "the build's filter left no choice";
  }
  void TearDown() override { gemm::set_winners({}); }

  const Problem problem_ = shaped(100, 70, 300);
  const Instance* winner_ = outsider(problem_);
};
INSTANTIATE_TEST_SUITE_P(, Tuning, testing::ValuesIn(supported_isas()),
                         [](const auto& test) { return name_of(test.param); });

TEST(TuningKey, RowsShareBucketsThatDouble) {
  const auto same = [](Index first, Index second) { return key(shaped(first, 5, 7)) == key(shaped(second, 5, 7)); };
  for (const Index last : {1, 2, 3, 7, 8, 16, 32, 1024, 2048}) EXPECT_FALSE(same(last, last + 1)) << last;
  EXPECT_TRUE(same(9, 16));
  EXPECT_TRUE(same(65, 128));
  EXPECT_TRUE(same(2049, Index{1} << 40));
}

TEST(TuningKey, GroupsAlongKHaveItInBucketsInstead) {
  const auto sliced = [](Index m, Index k) {
    Problem problem = shaped(m, 5, k);
    problem.slicing = gemm::Slicing::k;
    return key(problem);
  };
  EXPECT_TRUE(sliced(100, 65) == sliced(100, 128));
  EXPECT_FALSE(sliced(100, 128) == sliced(101, 128));
}

TEST_P(Tuning, AWinnerServesItsBucketUntilItIsReplaced) {
  set_winner(problem_, winner_);
  EXPECT_EQ(&gemm::choose(problem_), winner_);
  EXPECT_EQ(&gemm::choose(shaped(128, 70, 300)), winner_);
  gemm::set_winners({});
  EXPECT_TRUE(is_untuned(problem_));
}

TEST_P(Tuning, AnyOtherProblemIsUntuned) {
  // This instance refuses nothing, so only the key keeps it away.
  set_winner(problem_, &gemm::manifest().back());
  const std::array batch{gemm::BatchAxis{2, 0, 0, 7000}};
  std::vector others{shaped(129, 70, 300), shaped(100, 71, 300), shaped(100, 70, 301)};
  others.emplace_back(problem_).a.dtype = DType::bf16;
  others.emplace_back(problem_).b.dtype = DType::bf16;
  others.emplace_back(problem_).c.dtype = DType::bf16;
  others.emplace_back(problem_).a.col_stride = 2;
  others.emplace_back(problem_).b = shaped(70, 1, 300).a.transposed();
  others.emplace_back(problem_).b_is_packed = true;
  others.emplace_back(problem_).batches = batch;
  for (const Problem& other : others) EXPECT_TRUE(is_untuned(other)) << &other - others.data();
}

TEST_P(Tuning, AWinnerIsForOneSetAndOneNumberOfThreads) {
  set_winner(problem_, winner_);
  parallel_for(2, [&](Index) { EXPECT_TRUE(is_untuned(problem_)); });
  {
    const Threads one(1);
    EXPECT_TRUE(is_untuned(problem_));
    set_winner(problem_, winner_);
  }
  parallel_for(2, [&](Index) { EXPECT_EQ(&gemm::choose(problem_), winner_); });
  for (const Isa other : supported_isas()) {
    set_winner(problem_, &gemm::manifest(other).back(), other);
    EXPECT_EQ(is_untuned(problem_), other != active_isa());
  }
}

TEST_P(Tuning, AWinnerThatRefusesIsPassedOver) {
  for (const Instance& instance : gemm::manifest()) {
    if (instance.refusal(problem_) == nullptr) continue;
    set_winner(problem_, &instance);
    ASSERT_TRUE(is_untuned(problem_)) << instance.name;
  }
}

TEST_P(Tuning, WinnersMayChangeWhileOthersChoose) {
  std::atomic<bool> done{false};
  std::thread writer([&] {
    for (int turn = 0; turn < 500; ++turn) set_winner(turn % 2 == 0 ? problem_ : shaped(1, 1, 1), winner_);
    done = true;
  });
  while (!done) {
    const Instance* chosen = &gemm::choose(problem_);
    EXPECT_TRUE(chosen == winner_ || chosen == &gemm::untuned_choice(problem_));
  }
  writer.join();
}

}  // namespace
}  // namespace tegula::test
