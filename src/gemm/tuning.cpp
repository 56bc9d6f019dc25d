#include "gemm/tuning.h"

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "core/executor.h"

namespace tegula::gemm {
namespace {

// Up to here each row changes which instance is fastest.
constexpr Index kLastExactSize = 8;
// Beyond this, more rows only repeat the same blocks.
constexpr Index kLastBucket = 4096;

Index bucket(Index size) {
  if (size <= kLastExactSize) return size;
  return size > kLastBucket ? kLastBucket : static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

template <class... Bytes>
Index side_by_side(Bytes... bytes) {
  static_assert(sizeof...(bytes) < sizeof(Index) && ((sizeof(bytes) == 1) && ...));
  Index word = 0;
  ((word = word << 8 | static_cast<Index>(bytes)), ...);
  return word;
}

// Readers take no lock and leave no trace, so nobody can tell when the last has left a table. None is ever changed or
// freed, which costs little: a process sets its winners once, and again after each run of the tuner.
struct Table {
  PerIsa<std::map<TuningKey, const Instance*>> winners;
  const Table* replaced = nullptr;
};

std::atomic<const Table*> current{nullptr};

}  // namespace

TuningKey tuning_key(const Problem& problem, int threads) {
  const Index form = side_by_side(problem.a.dtype, layout_of(problem.a), problem.b.dtype, layout_of_b(problem),
                                  problem.c.dtype, layout_of(problem.c), problem.slicing);
  const bool k_counts_tokens = problem.slicing == Slicing::k;
  const Index k = k_counts_tokens ? bucket(problem.a.cols) : problem.a.cols;
  const Index m = k_counts_tokens ? problem.c.rows : bucket(problem.c.rows);
  return {form, problem.c.cols, k, m, bucket(problem.count()), threads};
}

void set_winners(std::span<const Winner> winners) {
  auto table = std::make_unique<Table>();
  for (const Winner& winner : winners)
    table->winners[static_cast<std::size_t>(winner.isa)][winner.key] = winner.instance;
  Table* published = table.release();
  published->replaced = current.exchange(published, std::memory_order_acq_rel);
}

const Instance* tuned_choice(const Problem& problem) {
  const Table* table = current.load(std::memory_order_acquire);
  if (table == nullptr) return nullptr;
  const auto& winners = for_active_isa(table->winners);
  if (winners.empty()) return nullptr;
  const auto found = winners.find(tuning_key(problem, thread_count()));
  return found != winners.end() && found->second->refusal(problem) == nullptr ? found->second : nullptr;
}

}  // namespace tegula::gemm
