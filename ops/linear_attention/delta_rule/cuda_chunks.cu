// The chunked rule in one kernel, which reads each input once and keeps nothing in memory. Some of a block's warps
// prepare chunks in a ring in shared memory, each its own, and the others take the state through them.

#include "cuda/ring.cuh"
#include "linear_attention/delta_rule/cuda_advance.cuh"
#include "linear_attention/delta_rule/cuda_prepare.cuh"

namespace tegula::cuda {
namespace {

struct Plan {
  int columns;  // of a state, for one block
  int ring_length;
  std::array<bool, 3> is_copyable;  // q, k and v, 16 bytes at a time
  bool stores_pairs;
};

template <class C>
__global__ void __launch_bounds__(C::kWarps* kWarp, 1)
    rule_by_chunks(const __grid_constant__ DeltaRuleParams params, const __grid_constant__ Plan plan) {
  const Ring<C> ring(plan.ring_length, plan.columns / kTile);
  const Task task = task_of_block(params, plan.columns);
  const Index chunks = ceil_div(task.span.tokens.size(), kChunk);
  const auto start_of = [&](Index chunk) { return task.span.tokens.begin + chunk * kChunk; };
  if (ring.is_reader()) {
    StateColumns<C> state(params, task, plan.stores_pairs);
    ring.read(chunks, [&](const C& chunk, Index number) { state.advance(chunk, start_of(number)); });
    state.write(params.final_state);
  } else {
    Preparer<C> preparer(params, task, plan.is_copyable, plan.columns);
    preparer.look_ahead(start_of(ring.first_turn()));
    ring.write(chunks, [&](C& chunk, Index number) {
      preparer.fill(chunk, start_of(number), start_of(number + ring.writers()));
    });
  }
}

template <class C>
void launch_for(const DeltaRuleParams& params, Queue& queue) {
  const Limits limits = limits_of(queue);
  // The fewest columns that need no more parts of a state. If multiprocessors would idle, they are halved, until each
  // of a block's four schedulers has one warp of them.
  const Index width = std::max<Index>(params.v.sizes[3], 1);
  Index parts = ceil_div(width, C::kColumns);
  if (width > parts * 4 * kTile && 2 * count_tasks(params, C::kColumns) <= limits.multiprocessors) parts *= 2;
  const auto columns = static_cast<int>(round_up(ceil_div(width, parts), kTile));

  const auto is_copyable = [](const TensorView& view) {
    return size_of(view.dtype) == 2 * C::kPieces && is_vectorisable(view, 3, kGroup / C::kPieces);
  };
  const Plan plan{columns,
                  Ring<C>::longest_in(limits.shared_bytes),
                  {is_copyable(params.q), is_copyable(params.k), is_copyable(params.v)},
                  is_vectorisable(params.out, 3, 2)};
  static_assert(Ring<C>::longest_in(99 * 1024) > 0, "the least that any GPU from sm_80 on offers");
  const int readers = columns / kTile;
  launch(queue, rule_by_chunks<C>,
         Ring<C>::grid(count_tasks(params, columns), plan.ring_length, readers, C::kWarps - readers), params, plan);
}

template <int Pieces>
void launch_in_pieces(const DeltaRuleParams& params, Queue& queue) {
  const Index width = params.k.sizes[3];
  if (width <= 64) return launch_for<Chunk<64, Pieces>>(params, queue);
  if (width <= 128) return launch_for<Chunk<128, Pieces>>(params, queue);
  launch_for<Chunk<kWidestChunkedKey, Pieces>>(params, queue);
}

}  // namespace

void advance_by_chunks(const DeltaRuleParams& params, Queue& queue) {
  const bool has_fp32 = params.q.dtype == DType::f32 || params.k.dtype == DType::f32 || params.v.dtype == DType::f32;
  (has_fp32 ? launch_in_pieces<2> : launch_in_pieces<1>)(params, queue);
}

}  // namespace tegula::cuda
