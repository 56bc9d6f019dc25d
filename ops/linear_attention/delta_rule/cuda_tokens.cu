// The recurrence itself, with the state in registers. For one token, that reads and writes the state once and is
// limited by memory. Some warps each hold some columns with all their rows, so that sums over rows stay within a warp.
// The others prepare tokens for them.

#include <array>

#include "cuda/ring.cuh"
#include "linear_attention/delta_rule/cuda_inputs.cuh"

namespace tegula::cuda {
namespace {

constexpr int kRingLength = 8;

// A lane holds squares of 4 x 4, which move as vectors whichever axis of the state is the dense one.
template <int RowLanes, int Squares, int Readers>
struct Layout {
  static constexpr int kReaders = Readers;
  static constexpr int kMostWriters = Readers;
  static constexpr int kRowLanes = RowLanes;
  static constexpr int kSquares = Squares;
  static constexpr int kColumnLanes = kWarp / RowLanes;
  static constexpr int kRows = 4 * RowLanes * Squares;
  static constexpr int kColumns = 4 * kColumnLanes * kReaders;
  static constexpr int kBlocksPerMultiprocessor = Squares <= 4 ? 8 / Readers : 1;

  // In fours, and within the block.
  static TEGULA_DEVICE int row_of(int square) { return square * RowLanes + lane_index() / kColumnLanes; }
  static TEGULA_DEVICE int column() { return warp_index() * kColumnLanes + lane_index() % kColumnLanes; }
};

// One token in shared memory, ready for use. It is zero where the state has no row or column.
template <class L>
struct Token {
  std::array<Floats<4>, L::kRows / 4> query, key, row_decay;
  std::array<Floats<4>, L::kColumns / 4> value, beta, column_decay;
};

// Some channels of one token, spread over a warp, as they come from memory. Absent ones are zero.
template <int Count>
class Channels {
 public:
  // A view of rank 3 has one value for all of them.
  TEGULA_DEVICE Channels(const TensorView& view, Index batch, Index token, Index head, Index first)
      : dtype_(view.dtype) {
    if (!view) return;
    const Index stride = view.rank == 4 ? view.strides[3] : 0;
    const Index offset = offset_of(view, batch, token, head) + (first + lane_index()) * stride;
    const Index real = view.rank == 4 ? view.sizes[3] - first : Count;
    for_each([&](int slot, int index) {
      if (index < real) bits_[slot] = load_bits(view.data, view.dtype, offset + stride * slot * kWarp);
    });
  }

  TEGULA_DEVICE float operator[](int slot) const { return widen(bits_[slot], dtype_); }

  TEGULA_DEVICE float sum_of_squares() const {
    float sum = 0;
    for_each([&](int slot, int) { sum += (*this)[slot] * (*this)[slot]; });
    return lanes_sum(sum);
  }

  // Stores function(value, slot, index) for each.
  template <class Function>
  TEGULA_DEVICE void map(std::array<Floats<4>, Count / 4>& target, Function function) const {
    for_each([&](int slot, int index) { target[index / 4][index % 4] = function((*this)[slot], slot, index); });
  }

 private:
  template <class Visit>
  static TEGULA_DEVICE void for_each(Visit visit) {
    static_assert(Count % kWarp == 0);
    TEGULA_UNROLL
    for (int slot = 0; slot < Count / kWarp; ++slot) visit(slot, slot * kWarp + lane_index());
  }

  DType dtype_;
  std::array<Word, Count / kWarp> bits_{};
};

template <class L>
TEGULA_DEVICE void prepare(Token<L>& token, const DeltaRuleParams& params, const Task& task, Index position) {
  const auto rows_of = [&](const TensorView& view, Index head) {
    return Channels<L::kRows>(view, task.span.batch, position, head, 0);
  };
  const auto columns_of = [&](const TensorView& view) {
    return Channels<L::kColumns>(view, task.span.batch, position, task.head, task.first_column);
  };
  const auto query = rows_of(params.q, task.key_head);
  const auto key = rows_of(params.k, task.key_head);
  const auto gate = rows_of(params.g, task.head);
  const auto row_gate = rows_of(params.gk, task.head);
  const auto value = columns_of(params.v);
  const auto beta = columns_of(params.beta);
  const auto column_gate = columns_of(params.gv);
  const GateActivation activation(params, task.head);

  const float query_factor = params.scale * normaliser(params, query.sum_of_squares());
  const float key_factor = normaliser(params, key.sum_of_squares());
  query.map(token.query, [&](float x, int, int) { return x * query_factor; });
  key.map(token.key, [&](float x, int, int) { return x * key_factor; });

  const Index rows = params.k.sizes[3];
  const bool gates_differ = params.g.rank == 4;
  float log_decay = 0;
  gate.map(token.row_decay, [&](float g, int slot, int row) {
    if (row >= rows) return 0.0f;
    if (slot == 0 || gates_differ) log_decay = activation(g, gates_differ ? task.head * rows + row : task.head);
    return expf(log_decay + row_gate[slot]);
  });

  value.map(token.value, [](float x, int, int) { return x; });
  beta.map(token.beta, [&](float x, int, int) { return step_size(params, x); });
  if (params.gv) column_gate.map(token.column_decay, [](float x, int, int) { return expf(x); });
}

template <class L>
class State {
 public:
  TEGULA_DEVICE explicit State(const Task& task) : task_(task), column_(task.first_column + 4 * L::column()) {}

  TEGULA_DEVICE void read(const TensorView& view, DenseAxis axis) {
    const auto* data = static_cast<const float*>(view.data);
    if (axis == DenseAxis::columns) {
      for_each_line<false>(view, [&](int square, int line, Index offset) {
        squares_[square][line] = *reinterpret_cast<const Floats<4>*>(data + offset);
      });
    } else if (axis == DenseAxis::rows) {
      for_each_line<true>(view, [&](int square, int line, Index offset) {
        const Floats<4> column = *reinterpret_cast<const Floats<4>*>(data + offset);
        TEGULA_UNROLL
        for (int row = 0; row < 4; ++row) squares_[square][row][line] = column[row];
      });
    }
  }

  TEGULA_DEVICE void write(const TensorView& view, DenseAxis axis) {
    auto* data = static_cast<float*>(view.data);
    if (axis == DenseAxis::columns) {
      for_each_line<false>(view, [&](int square, int line, Index offset) {
        *reinterpret_cast<Floats<4>*>(data + offset) = squares_[square][line];
      });
    } else if (axis == DenseAxis::rows) {
      for_each_line<true>(view, [&](int square, int line, Index offset) {
        const auto& rows = squares_[square];
        *reinterpret_cast<Floats<4>*>(data + offset) = {rows[0][line], rows[1][line], rows[2][line], rows[3][line]};
      });
    }
  }

  // Returns the output for this lane's columns.
  TEGULA_DEVICE Floats<4> advance(const Token<L>& token, bool decays_columns) {
    if (decays_columns) {
      const Floats<4> decay = token.column_decay[L::column()];
      for_each_entry(token.row_decay, [&](float& entry, float, int col) { entry *= decay[col]; });
    }
    for_each_entry(token.row_decay, [](float& entry, float decay, int) { entry *= decay; });
    Floats<4> update = project(token.key);
    const Floats<4> value = token.value[L::column()];
    const Floats<4> beta = token.beta[L::column()];
    TEGULA_UNROLL
    for (int col = 0; col < 4; ++col) update[col] = beta[col] * (value[col] - update[col]);
    for_each_entry(token.key, [&](float& entry, float key, int col) { entry += key * update[col]; });
    return project(token.query);
  }

  TEGULA_DEVICE Index column() const { return column_; }

 private:
  using PerRow = std::array<Floats<4>, L::kRows / 4>;

  // Calls visit(entry, its row's number, col).
  template <class Visit>
  TEGULA_DEVICE void for_each_entry(const PerRow& numbers, Visit visit) {
    TEGULA_UNROLL
    for (int square = 0; square < L::kSquares; ++square) {
      const Floats<4> own = numbers[L::row_of(square)];
      TEGULA_UNROLL
      for (int index = 0; index < 16; ++index) visit(squares_[square][index / 4][index % 4], own[index / 4], index % 4);
    }
  }

  TEGULA_DEVICE Floats<4> project(const PerRow& vector) {
    Floats<4> sums{};
    for_each_entry(vector, [&](float entry, float weight, int col) { sums[col] += weight * entry; });
    TEGULA_UNROLL
    for (float& sum : sums) sum = lanes_sum<L::kRowLanes, L::kColumnLanes>(sum);
    return sums;
  }

  // Calls visit(square, line, offset) for the rows, or the columns, of the squares that start inside the view.
  template <bool Columns, class Visit>
  TEGULA_DEVICE void for_each_line(const TensorView& view, Visit visit) {
    Index corner = offset_of(view, task_.sequence, task_.head, 4 * L::row_of(0), column_);
    const int rows = static_cast<int>(view.sizes[2]) - 4 * L::row_of(0);
    const int cols = static_cast<int>(std::min<Index>(view.sizes[3] - column_, 4));
    TEGULA_UNROLL
    for (int square = 0; square < L::kSquares; ++square, corner += 4 * L::kRowLanes * view.strides[2]) {
      Index offset = corner;
      TEGULA_UNROLL
      for (int line = 0; line < 4; ++line, offset += view.strides[Columns ? 3 : 2]) {
        if (square * 4 * L::kRowLanes + (Columns ? 0 : line) < rows && (Columns ? line : 0) < cols)
          visit(square, line, offset);
      }
    }
  }

  const Task& task_;
  const Index column_;
  std::array<std::array<Floats<4>, 4>, L::kSquares> squares_{};
};

template <class L>
__global__ void __launch_bounds__((L::kReaders + L::kMostWriters) * kWarp, L::kBlocksPerMultiprocessor)
    rule_by_tokens(const __grid_constant__ DeltaRuleParams params, DenseAxis initial_axis, DenseAxis final_axis) {
  const Ring<Token<L>> ring(kRingLength, L::kReaders);
  const Task task = task_of_block(params, L::kColumns);
  const Range tokens = task.span.tokens;
  if (!ring.is_reader()) {
    ring.write(tokens.size(),
               [&](Token<L>& token, Index number) { prepare(token, params, task, tokens.begin + number); });
    return;
  }

  State<L> state(task);
  state.read(params.initial_state, initial_axis);
  // Every lane has the sums for its four columns. The first four along the rows store one each.
  const int col = lane_index() / L::kColumnLanes;
  const bool stores = col < 4 && state.column() + col < params.out.sizes[3];
  const Index corner = offset_of(params.out, task.span.batch, tokens.begin, task.head, state.column() + col);
  ring.read(tokens.size(), [&](const Token<L>& token, Index number) {
    const Floats<4> out = state.advance(token, static_cast<bool>(params.gv));
    const float own = col == 0 ? out[0] : col == 1 ? out[1] : col == 2 ? out[2] : out[3];
    if (stores) store(params.out, corner + number * params.out.strides[1], own);
  });
  state.write(params.final_state, final_axis);
}

template <class L>
void launch_for(const DeltaRuleParams& params, Queue& queue) {
  // Idle warps would take the room of other blocks, whose loads keep the memory busy.
  const int writers = mean_length(params) <= 1 ? 1 : L::kMostWriters;
  launch(queue, rule_by_tokens<L>,
         Ring<Token<L>>::grid(count_tasks(params, L::kColumns), kRingLength, L::kReaders, writers), params,
         dense_axis(params.initial_state), dense_axis(params.final_state));
}

}  // namespace

void advance_by_tokens(const DeltaRuleParams& params, Queue& queue) {
  using Widest = Layout<16, 8, 4>;
  static_assert(Widest::kRows == kWidestKey);
  const Index rows = params.k.sizes[3];
  if (rows <= 64) return launch_for<Layout<4, 4, 4>>(params, queue);
  // A single token waits for its one writer, and smaller blocks have more of those at work.
  if (rows <= 128 && mean_length(params) <= 1) return launch_for<Layout<8, 4, 2>>(params, queue);
  if (rows <= 128) return launch_for<Layout<8, 4, 4>>(params, queue);
  if (rows <= 256) return launch_for<Layout<8, 8, 4>>(params, queue);
  launch_for<Widest>(params, queue);
}

}  // namespace tegula::cuda
