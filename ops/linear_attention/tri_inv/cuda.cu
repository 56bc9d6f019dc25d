// Every method is substitution here. Up to 128 rows, a matrix's triangle is read once into shared memory, and each
// element of its inverse goes from a register to the result.

#include <stdexcept>

#include "cuda/launch.cuh"
#include "cuda/sequences.cuh"
#include "linear_attention/tri_inv/cuda_sweep.cuh"

namespace tegula::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

// `Teams` teams of lanes share the strips of a matrix, and a block has `Matrices` of those.
template <class StripType, int Teams, int Matrices, int BlocksAtOnce>
struct Plan {
  using Strip = StripType;
  using Triangle = Panels<Strip::kHeight, true>;
  static constexpr int kTeams = Teams;
  static constexpr int kMatrices = Matrices;
  static constexpr int kBlocksAtOnce = BlocksAtOnce;
  static constexpr int kThreadsEach = Teams * Strip::kLanes;
  // Neighbours in a warp read from different banks.
  static constexpr int kQuadsEach = round_up(Triangle::kQuads + Strip::kOverrun, 8) + Strip::kGroups;
};

template <class Plan, class Form>
__global__ void __launch_bounds__(Plan::kThreadsEach* Plan::kMatrices, Plan::kBlocksAtOnce)
    invert_whole(const __grid_constant__ Squares squares) {
  using Strip = typename Plan::Strip;
  const int matrix = static_cast<int>(threadIdx.x / Plan::kThreadsEach);
  const int thread = static_cast<int>(threadIdx.x % Plan::kThreadsEach);
  const Square<Form> square(squares, Index{blockIdx.x} * Plan::kMatrices + matrix);
  Quad* const triangle = shared_memory<Quad>() + matrix * Plan::kQuadsEach;
  Plan::Triangle::template fill<Plan::kThreadsEach>(triangle, thread, square, 0, 0);
  Plan::kThreadsEach > kWarp ? __syncthreads() : __syncwarp();

  // Strips get shorter from left to right, so teams take them there and back. Blocks start at different teams, since
  // warps with the same number would share a scheduler.
  const int team = static_cast<int>((thread / Strip::kLanes + blockIdx.x) % Plan::kTeams);
  TEGULA_NO_UNROLL
  for (int turn = 0; turn < Strip::kHeight / Strip::kWidth / Plan::kTeams; ++turn) {
    const int first = (turn * Plan::kTeams + (turn % 2 == 0 ? team : Plan::kTeams - 1 - team)) * Strip::kWidth;
    if (first >= squares.size) break;
    const int col = first + Strip::own_col();
    auto write = square.writer(Strip::own_row(), col, Strip::kGroups);
    for (int row = 0; row < first; row += Strip::kGroups) write(Quad{});
    Strip strip;
    strip.template start_as_identity<Strip::kWidth>(square);
    const Quad last = strip.sweep(triangle, first, squares.size, write);
    square.mend_zeros(last, first + Strip::own_row(), squares.size, col, Strip::kGroups);
  }
}

template <class Plan>
void launch_whole(const Squares& squares, Queue& queue) {
  const Grid grid{ceil_div(squares.count, Plan::kMatrices), Plan::kThreadsEach * Plan::kMatrices,
                  Plan::kQuadsEach * Plan::kMatrices * static_cast<int>(sizeof(Quad))};
  squares.with_form([&]<class Form>(Form) { launch(queue, invert_whole<Plan, Form>, grid, squares); });
}

// Zeroes some tokens of `out` from a column on, with a warp of the grid for each row.
TEGULA_DEVICE void clear(const TensorView& out, Range tokens, Index first_col) {
  const Index heads = out.sizes[1];
  const Index rows = out.sizes[0] * tokens.size() * heads;
  for (Index row = Index{blockIdx.x} * kWarps + warp_index(); row < rows; row += Index{gridDim.x} * kWarps) {
    const Index line = row / heads;
    const Index offset = offset_of(out, line / tokens.size(), row % heads, tokens.begin + line % tokens.size());
    for (Index col = first_col + lane_index(); col < out.sizes[3]; col += kWarp) {
      store(out, offset + col * out.strides[3], 0);
    }
  }
}

// For chunks that are longer than all the tokens together, where no square reaches the last columns.
__global__ void __launch_bounds__(kThreads) clear_columns(const __grid_constant__ TensorView out, Index first) {
  clear(out, {0, out.sizes[2]}, first);
}

// Lists the chunks of packed sequences, and zeroes the tokens that lie in none. Offsets that fall anywhere give no
// sequences at all. Sequence s has the places from s + its first token / length on, which needs no running sum.
__global__ void __launch_bounds__(kThreads)
    list_chunks(const __grid_constant__ TriInvParams params, Range* chunks, Index count) {
  const Index tokens = params.m.sizes[2];
  const Index length = params.m.sizes[3];
  const Index sequences = params.cu_seqlens.sizes[0] - 1;
  const auto given = [&](Index index) { return sequence_bound(params.cu_seqlens, index, tokens); };
  bool falls = false;
  for (Index index = threadIdx.x; index < sequences; index += kThreads) falls |= given(index) > given(index + 1);
  auto* const verdicts = shared_memory<float>();
  const float of_warp = lanes_max(falls ? 1 : 0);
  if (lane_index() == 0) verdicts[warp_index()] = of_warp;
  __syncthreads();
  falls = lanes_max<kWarps>(verdicts[lane_index() % kWarps]) > 0;
  const auto bound = [&](Index index) { return falls ? 0 : given(index); };

  for (Index place = Index{blockIdx.x} * kThreads + threadIdx.x; place < count; place += Index{gridDim.x} * kThreads) {
    Index sequence = 0;
    for (Index end = sequences; end - sequence > 1;) {
      const Index middle = (sequence + end) / 2;
      (middle + bound(middle) / length <= place ? sequence : end) = middle;
    }
    const Range all{bound(sequence), bound(sequence + 1)};
    const Index first = all.begin + (place - sequence - all.begin / length) * length;
    chunks[place] = first < all.begin || first >= all.end ? Range{} : Range{first, std::min(first + length, all.end)};
  }
  clear(params.out, {0, bound(0)}, 0);
  clear(params.out, {bound(sequences), tokens}, 0);
}

}  // namespace

void tri_inv(const TriInvParams& params, Queue& queue) {
  if (params.part == MatrixPart::whole) throw std::logic_error("tegula: the CUDA inverse takes only triangles");
  const TensorView& m = params.m;
  const Index heads = m.sizes[1];
  const Index tokens = m.sizes[2];
  const Index length = m.sizes[3];
  if (m.row_count() == 0 || length == 0) return;

  Index per_entry = ceil_div(tokens, length);
  Range* chunks = nullptr;
  if (params.cu_seqlens) {
    per_entry += count_sequences(params.cu_seqlens, 1);
    chunks = queue.take<Range>(per_entry);
    launch(queue, list_chunks, {limits_of(queue).multiprocessors, kThreads, kWarps * sizeof(float)}, params, chunks,
           per_entry);
  }
  const auto size = static_cast<int>(round_up(std::min(length, tokens), kQuad));
  if (size < length) launch(queue, clear_columns, {ceil_div(m.row_count(), kWarps), kThreads}, params.out, size);

  const Squares squares{.m = m,
                        .out = params.out,
                        .packed_chunks = chunks,
                        .heads = Divisor(heads),
                        .chunks_per_entry = Divisor(per_entry),
                        .count = m.sizes[0] * per_entry * heads,
                        .size = size,
                        .is_upper = params.part == MatrixPart::upper};
  if (size <= 16) return launch_whole<Plan<Strip<16, 16, 2>, 1, 16, 6>>(squares, queue);
  if (size <= 32) return launch_whole<Plan<Strip<32, 32, 2>, 1, 8, 4>>(squares, queue);
  if (size <= 64) return launch_whole<Plan<Strip<64, 32, 4>, 1, 4, 4>>(squares, queue);
  if (size <= 128) return launch_whole<Plan<Strip<128, 32, 4>, 2, 1, 5>>(squares, queue);
  invert_by_tiles(squares, queue);
}

}  // namespace tegula::cuda

TEGULA_CUDA_KERNEL(tri_inv);
