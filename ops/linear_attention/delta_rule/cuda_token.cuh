#pragma once

// How one token reaches shared memory, for the kernels that run the recurrence itself. A team prepares it: `kSize`
// threads, of which each is a `member()`, and which can `sum` a pair of numbers among them.

#include <algorithm>
#include <array>

#include "linear_attention/delta_rule/cuda_inputs.cuh"

namespace tegula::cuda {

// It is zero where the state has no row or column.
template <int Rows, int Columns>
struct Token {
  std::array<Floats<4>, Rows / 4> query, key, row_decay;
  std::array<Floats<4>, Columns / 4> value, beta, column_decay;
};

// Some channels of one token, spread over a team, as they come from memory. Absent ones are zero.
template <int Count, class Team>
class Channels {
 public:
  // A view of rank 3 has one value for all of them.
  TEGULA_DEVICE Channels(const TensorView& view, Index batch, Index token, Index head, Index first)
      : dtype_(view.dtype) {
    if (!view) return;
    const Index stride = view.rank == 4 ? view.strides[3] : 0;
    const Index offset = offset_of(view, batch, token, head) + (first + Team::member()) * stride;
    const auto real = static_cast<int>(view.rank == 4 ? std::min<Index>(view.sizes[3] - first, Count) : Count);
    const auto load_from = [&](const auto* place) {
      place += offset;
      for_each([&](int slot, int index) {
        if (index < real) bits_[slot] = *place;
        place = advanced(place, stride * Team::kSize);
      });
    };
    dtype_ == DType::f32 ? load_from(elements_of<DType::f32>(view)) : load_from(elements_of<DType::bf16>(view));
  }

  TEGULA_DEVICE float operator[](int slot) const { return widen(bits_[slot], dtype_); }

  // Of this member's share.
  TEGULA_DEVICE float sum_of_squares() const {
    float sum = 0;
    for_each([&](int slot, int) { sum += (*this)[slot] * (*this)[slot]; });
    return sum;
  }

  // Stores function(value, slot, index) for each.
  template <class Function>
  TEGULA_DEVICE void map(std::array<Floats<4>, Count / 4>& target, Function function) const {
    for_each([&](int slot, int index) { target[index / 4][index % 4] = function((*this)[slot], slot, index); });
  }

 private:
  static constexpr int kSlots = ceil_div(Count, Team::kSize);

  template <class Visit>
  static TEGULA_DEVICE void for_each(Visit visit) {
    TEGULA_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const int index = slot * Team::kSize + Team::member();
      if (Count % Team::kSize == 0 || index < Count) visit(slot, index);
    }
  }

  DType dtype_;
  std::array<Word, kSlots> bits_{};
};

template <int Rows, int Columns, class Team>
TEGULA_DEVICE void prepare(const Team& team, Token<Rows, Columns>& token, const DeltaRuleParams& params,
                           const Task& task, Index position) {
  const auto rows_of = [&](const TensorView& view, Index head) {
    return Channels<Rows, Team>(view, task.span.batch, position, head, 0);
  };
  const auto columns_of = [&](const TensorView& view) {
    return Channels<Columns, Team>(view, task.span.batch, position, task.head, task.first_column);
  };
  const auto query = rows_of(params.q, task.key_head);
  const auto key = rows_of(params.k, task.key_head);
  const auto gate = rows_of(params.g, task.head);
  const auto row_gate = rows_of(params.gk, task.head);
  const auto value = columns_of(params.v);
  const auto beta = columns_of(params.beta);
  const auto column_gate = columns_of(params.gv);
  const GateActivation activation(params, task.head);

  const Pair squares = params.normalise ? team.sum({query.sum_of_squares(), key.sum_of_squares()}) : Pair{};
  const float query_factor = params.scale * normaliser(params, squares[0]);
  const float key_factor = normaliser(params, squares[1]);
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

}  // namespace tegula::cuda
