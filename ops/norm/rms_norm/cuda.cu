// A team of threads holds a row in its registers, so that the row is read once. A row too long for a block is cut into
// segments with a team each, and then a first kernel sums its squares.

#include <algorithm>
#include <array>
#include <bit>

#include "cuda/launch.cuh"
#include "cuda/math.cuh"
#include "cuda/packets.cuh"
#include "cuda/rows.cuh"
#include "norm/rms_norm/kernel.h"

namespace tegula::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kSharedBytes = kMostThreads / kWarp * sizeof(float);

// A team is a power of two of a warp's lanes, or else a whole block.
struct Teams {
  int size;
  int per_block;
  int shift;  // from a thread's index to its team's

  explicit Teams(Index wanted)
      : size(wanted <= kWarp ? std::bit_ceil<unsigned>(wanted)
                             : round_up(std::min<Index>(wanted, kMostThreads), kWarp)),
        per_block(size <= kWarp ? 4 * kWarp / size : 1),
        shift(std::bit_width<unsigned>(size - 1)) {}

  Grid grid(Index teams) const { return {ceil_div(teams, per_block), size * per_block, kSharedBytes}; }

  TEGULA_DEVICE Index index() const { return Index{blockIdx.x} * per_block + (threadIdx.x >> shift); }
  TEGULA_DEVICE int member() const { return static_cast<int>(threadIdx.x & ((1u << shift) - 1)); }

  // Every thread of the block must call it, and only once.
  TEGULA_DEVICE float sum(float value) const {
    TEGULA_UNROLL
    for (int mask = 1; mask < kWarp; mask *= 2) {
      if (mask < size) value += from_lane_xor(value, mask);
    }
    if (size <= kWarp) return value;
    auto* warp_sums = shared_memory<float>();
    if (lane_index() == 0) warp_sums[warp_index()] = value;
    __syncthreads();
    return lanes_sum(lane_index() * kWarp < size ? warp_sums[lane_index()] : 0);
  }
};

// For rows that are cut. There are no more parts than a team has members.
struct PartialSums {
  float* sums = nullptr;  // [rows, parts]
  int parts = 0;
  Divisor segments;
};

struct Problem {
  Rows x, gate, out;
  TensorView weight;
  float weight_offset, eps, inverse_length;
  bool sigmoid_gate;
  Index rows, packets_per_row;
  Teams teams;
  PartialSums partial{};
};

template <int Length>
TEGULA_DEVICE float add_squares(float sum, const Floats<Length>& values) {
  TEGULA_UNROLL
  for (int i = 0; i < Length; ++i) sum = fmaf(values[i], values[i], sum);
  return sum;
}

template <class Form>
__global__ void __launch_bounds__(kMostThreads) sum_squares(const __grid_constant__ Problem problem) {
  const Rows& x = problem.x;
  const int parts = problem.partial.parts;
  const Index team = problem.teams.size;
  const Index start = x.row_offset(blockIdx.x / parts);
  const Index step = Form::kLength * Form::step(x.col_stride());
  float sum = 0;
  for (Index packet = blockIdx.x % parts * team + threadIdx.x; packet < problem.packets_per_row;
       packet += parts * team) {
    sum = add_squares(sum, Form::widen(x, Form::load(x, start + packet * step)));
  }
  sum = problem.teams.sum(sum);
  if (threadIdx.x == 0) problem.partial.sums[blockIdx.x] = sum;
}

// The packets of a row that fall to one thread, which takes them in up to Depth turns.
template <class Form, int Depth>
class Share {
 public:
  TEGULA_DEVICE explicit Share(const Problem& problem)
      : row_(problem.teams.index()), first_(problem.teams.member()), team_(problem.teams.size) {
    if (problem.partial.sums != nullptr) {
      const auto [row, segment] = problem.partial.segments.divide(row_);
      row_ = row;
      first_ += segment * team_ * Depth;
    }
    if (row_ < problem.rows) reach_ = std::min(problem.packets_per_row - first_, Index{team_} * Depth);
  }

  TEGULA_DEVICE Index row() const { return row_; }
  TEGULA_DEVICE bool has(int turn) const { return turn * team_ < reach_; }

  // From the start of the row.
  TEGULA_DEVICE Index offset(int turn, Index stride) const {
    const Index step = Form::kLength * Form::step(stride);
    return first_ * step + step * team_ * turn;
  }

  TEGULA_DEVICE std::array<typename Form::Bits, Depth> load(const Rows& rows) const {
    const Index start = rows.row_offset(row_);
    std::array<typename Form::Bits, Depth> bits{};
    TEGULA_UNROLL
    for (int turn = 0; turn < Depth; ++turn) {
      if (has(turn)) bits[turn] = Form::load(rows, start + offset(turn, rows.col_stride()));
    }
    return bits;
  }

 private:
  Index row_, first_;
  int team_;
  int reach_ = 0;
};

template <class Form, bool Gated, int Depth>
__global__ void __launch_bounds__(kMostThreads) normalise(const __grid_constant__ Problem problem) {
  constexpr int kLength = Form::kLength;
  const Share<Form, Depth> share(problem);
  const auto xs = share.load(problem.x);
  const auto gates = Gated ? share.load(problem.gate) : xs;
  const Index out_start = problem.out.row_offset(share.row());

  float sum = 0;
  if (const PartialSums& partial = problem.partial; partial.sums == nullptr) {
    TEGULA_UNROLL
    for (int turn = 0; turn < Depth; ++turn) sum = add_squares(sum, Form::widen(problem.x, xs[turn]));
  } else if (problem.teams.member() < partial.parts) {
    sum = partial.sums[share.row() * partial.parts + problem.teams.member()];
  }
  const float scale = rsqrtf(fmaf(problem.teams.sum(sum), problem.inverse_length, problem.eps));

  TEGULA_UNROLL
  for (int turn = 0; turn < Depth; ++turn) {
    if (!share.has(turn)) return;
    Floats<kLength> weight{};
    if (problem.weight) weight = load_floats<kLength>(problem.weight, share.offset(turn, problem.weight.strides[0]));
    const auto gate = Form::widen(problem.gate, gates[turn]);
    auto values = Form::widen(problem.x, xs[turn]);
    TEGULA_UNROLL
    for (int i = 0; i < kLength; ++i) {
      values[i] = values[i] * scale * (weight[i] + problem.weight_offset);
      if (Gated) values[i] *= sigmoid(gate[i]) * (problem.sigmoid_gate ? 1 : gate[i]);
    }
    Form::store(problem.out, out_start + share.offset(turn, problem.out.col_stride()), values);
  }
}

template <class Form, int Depth>
void launch_norm(const RmsNormParams& params, Queue& queue) {
  const Index rows = params.x.row_count();
  const Index packets = params.x.row_length() / Form::kLength;
  const Teams teams(ceil_div(packets, Depth));
  Problem problem{.x = Rows(params.x),
                  .gate = Rows(params.gate),
                  .out = Rows(params.out),
                  .weight = params.weight,
                  .weight_offset = params.weight ? params.weight_offset : 1,
                  .eps = params.eps,
                  .inverse_length = 1 / static_cast<float>(params.x.row_length()),
                  .sigmoid_gate = params.sigmoid_gate,
                  .rows = rows,
                  .packets_per_row = packets,
                  .teams = teams};
  const Index segments = ceil_div(packets, Index{teams.size} * Depth);
  if (segments > 1) {
    const int parts = static_cast<int>(std::min<Index>(segments, teams.size));
    problem.partial = {queue.take<float>(rows * parts), parts, Divisor(segments)};
    launch(queue, sum_squares<Form>, teams.grid(rows * parts), problem);
  }
  const auto kernel = params.gate ? normalise<Form, true, Depth> : normalise<Form, false, Depth>;
  launch(queue, kernel, teams.grid(rows * segments), problem);
}

}  // namespace

void rms_norm(const RmsNormParams& params, Queue& queue) {
  if (params.x.row_count() == 0 || params.x.row_length() == 0) return;
  const bool dense = are_dense({&params.x, &params.gate, &params.out}, -1) &&
                     (!params.weight || is_vectorisable(params.weight, 0, kPacketBytes / size_of(params.x.dtype)));
  with_packets(dense, params.x.dtype,
               [&]<class Form>(Form) { launch_norm<Form, Form::kLength == 1 ? 8 : 4>(params, queue); });
}

}  // namespace tegula::cuda

TEGULA_CUDA_KERNEL(rms_norm);
