// The recurrence over many tokens. Warps of their own prepare those ahead, so that the state never waits for memory.

#include "cuda/ring.cuh"
#include "linear_attention/delta_rule/cuda_state.cuh"

namespace tegula::cuda {
namespace {

constexpr int kWriters = 4;
constexpr int kRingLength = 8;

struct WholeWarp {
  static constexpr int kSize = kWarp;
  static TEGULA_DEVICE int member() { return lane_index(); }
  static TEGULA_DEVICE Pair sum(Pair own) { return {lanes_sum(own[0]), lanes_sum(own[1])}; }
};

template <class L>
__global__ void __launch_bounds__((L::kWarps + kWriters) * kWarp, L::kSquares <= 4 ? 2 : 1)
    rule_by_tokens(const __grid_constant__ DeltaRuleParams params, DenseAxis initial_axis, DenseAxis final_axis) {
  using Input = typename L::Input;
  const Ring<Input> ring(kRingLength, L::kWarps, kWriters, warp_index());
  const Task task = task_of_block(params, L::kColumns);
  const Range tokens = task.span.tokens;
  if (!ring.is_reader()) {
    ring.write(tokens.size(),
               [&](Input& token, Index number) { prepare(WholeWarp{}, token, params, task, tokens.begin + number); });
    return;
  }

  State<L> state(task);
  state.read(params.initial_state, initial_axis);
  ring.read(tokens.size(),
            [&](const Input& token, Index number) { state.advance(params, token, tokens.begin + number); });
  state.write(params.final_state, final_axis);
}

}  // namespace

void advance_by_tokens(const DeltaRuleParams& params, Queue& queue) {
  with_layout(params.k.sizes[3], [&]<class L>(L) {
    const Grid grid{count_tasks(params, L::kColumns), (L::kWarps + kWriters) * kWarp,
                    Ring<typename L::Input>::bytes(kRingLength)};
    launch(queue, rule_by_tokens<L>, grid, params, dense_axis(params.initial_state), dense_axis(params.final_state));
  });
}

}  // namespace tegula::cuda
