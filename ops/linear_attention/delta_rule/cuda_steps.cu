// The recurrence over a token or a few, which is limited by reading and writing the state. The warps that hold it
// prepare each token themselves, a channel for each thread, and so leave room for many blocks with loads in flight.

#include "linear_attention/delta_rule/cuda_state.cuh"

namespace tegula::cuda {
namespace {

template <int Warps>
struct WholeBlock {
  static constexpr int kSize = Warps * kWarp;
  static TEGULA_DEVICE int member() { return static_cast<int>(threadIdx.x); }

  TEGULA_DEVICE Pair sum(Pair own) const {
    own = {lanes_sum(own[0]), lanes_sum(own[1])};
    if (lane_index() == 0) warp_sums[warp_index()] = own;
    __syncthreads();
    Pair total{};
    TEGULA_UNROLL
    for (const Pair& each : warp_sums) total = {total[0] + each[0], total[1] + each[1]};
    return total;
  }

  std::array<Pair, Warps>& warp_sums;
};

template <class L>
struct Shared {
  typename L::Input token;
  std::array<Pair, L::kWarps> warp_sums;
};

template <class L, int BlocksAtOnce>
__global__ void __launch_bounds__(L::kWarps* kWarp, BlocksAtOnce)
    rule_by_steps(const __grid_constant__ DeltaRuleParams params, DenseAxis initial_axis, DenseAxis final_axis) {
  auto& [token, warp_sums] = *shared_memory<Shared<L>>();
  const Task task = task_of_block(params, L::kColumns);
  State<L> state(task);
  state.read(params.initial_state, initial_axis);
  TEGULA_NO_UNROLL
  for (Index position = task.span.tokens.begin; position < task.span.tokens.end; ++position) {
    if (position > task.span.tokens.begin) __syncthreads();
    prepare(WholeBlock<L::kWarps>{warp_sums}, token, params, task, position);
    __syncthreads();
    state.advance(params, token, position);
  }
  state.write(params.final_state, final_axis);
}

template <class L, int BlocksAtOnce>
void launch_steps(const DeltaRuleParams& params, Queue& queue) {
  launch(queue, rule_by_steps<L, BlocksAtOnce>,
         {count_tasks(params, L::kColumns), L::kWarps * kWarp, sizeof(Shared<L>)}, params,
         dense_axis(params.initial_state), dense_axis(params.final_state));
}

}  // namespace

void advance_by_steps(const DeltaRuleParams& params, Queue& queue) {
  with_layout(params.k.sizes[3], [&]<class L>(L) {
    // As many as fit in the registers without spilling.
    constexpr int kBlocksAtOnce = L::kRows == 64 ? 3 : L::kRows == 128 ? 4 : 2;
    launch_steps<L, kBlocksAtOnce>(params, queue);
  });
}

}  // namespace tegula::cuda
