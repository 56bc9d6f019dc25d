#pragma once

// One warp fills a Chunk. Apart from the copies and two products, each lane works on the row of its own token.

#include "linear_attention/delta_rule/cuda_chunk.cuh"
#include "linear_attention/delta_rule/cuda_inputs.cuh"
#include "linear_attention/delta_rule/cuda_rows.cuh"

namespace tegula::cuda {

template <class C>
class Preparer {
 public:
  TEGULA_DEVICE Preparer(const DeltaRuleParams& params, const Task& task, const std::array<bool, 3>& is_copyable,
                         int columns)
      : params_(params),
        task_(task),
        activation_(params, task.head),
        queries_(params.q, is_copyable[0], task.span.batch, task.key_head, 0, C::kWidth),
        keys_(params.k, is_copyable[1], task.span.batch, task.key_head, 0, C::kWidth),
        values_(params.v, is_copyable[2], task.span.batch, task.head, task.first_column, columns) {}

  // Asks for the inputs of the chunk that starts at `first`, while its place in shared memory is still taken.
  TEGULA_DEVICE void look_ahead(Index first) {
    const Index token = first + lane_index();
    if (token >= task_.span.tokens.end) return;
    const auto fetch = [&](const TensorView& view) {
      return view ? load_bits(view.data, view.dtype, offset_of(view, task_.span.batch, token, task_.head)) : 0;
    };
    gate_bits_ = fetch(params_.g);
    beta_bits_ = fetch(params_.beta);
    keys_.prefetch_row<C::kWidth, C::kPieces>(token);
    queries_.prefetch_row<C::kWidth, C::kPieces>(token);
    values_.prefetch_row<C::kColumns, C::kPieces>(token);
  }

  // Follows look_ahead(first). A missing token is one that changes nothing.
  TEGULA_DEVICE void fill(C& chunk, Index first, Index next) {
    const int lane = lane_index();
    const int count = static_cast<int>(std::min(task_.span.tokens.end - first, Index{kChunk}));
    keys_.fetch(chunk.keys, first, count);
    queries_.fetch(chunk.queries, first, count);
    values_.fetch(chunk.values, first, count);

    const float gate = lane < count ? activation_(widen(gate_bits_, params_.g.dtype), task_.head) : 0;
    const float beta = lane < count ? step_size(params_, widen(beta_bits_, params_.beta.dtype)) : 0;
    const float since_start = expf(running_sum<-1>(gate));
    const float next_gate = from_lane(gate, lane + 1);
    const float until_end = expf(running_sum<1>(lane + 1 < kChunk ? next_gate : 0));
    set_own(chunk.token_decays, expf(gate));
    if (lane == kChunk - 1) chunk.decay = since_start;
    look_ahead(next);

    await_copies();
    __syncwarp();
    const auto [key_unit, query_unit] = scale_keys_and_queries(chunk);
    chunk.key_factor.set(lane, since_start * key_unit);
    chunk.query_factor.set(lane, since_start * query_unit);
    set_own(chunk.column_factors, key_unit * beta);
    __syncwarp();
    multiply_by_keys(chunk);
    __syncwarp();

    const float update_unit = key_unit * solve(chunk, key_unit, beta);
    chunk.carry.set(lane, until_end * update_unit);
    set_own(chunk.column_factors, update_unit);
    __syncwarp();
    chunk.score_factor.set(lane, query_unit * split_row<kFullBits>(chunk.scores, decayed_row(chunk, chunk.scores)));
  }

 private:
  using Row = std::array<float, kChunk>;
  using Square = typename C::Square;
  using Line = typename C::Line;

  static TEGULA_DEVICE void set_own(Line& line, float value) { line[lane_index() / 4][lane_index() % 4] = value; }
  static TEGULA_DEVICE Line& floats_of(Square& square, int row) { return reinterpret_cast<Line&>(square.rows[row]); }

  // Over this lane and all in one direction. No decay is a difference of such sums, so any gate works.
  template <int Direction>
  static TEGULA_DEVICE float running_sum(float value) {
    TEGULA_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int lane = lane_index() + Direction * distance;
      const float other = from_lane(value, lane);
      if (lane >= 0 && lane < kWarp) value += other;
    }
    return value;
  }

  // Returns what the rows now stand for, with normalisation and the queries' scale.
  TEGULA_DEVICE std::array<float, 2> scale_keys_and_queries(C& chunk) const {
    Pair units{};
    TEGULA_NO_UNROLL
    for (int is_query = 0; is_query < 2; ++is_query) {
      Words<4>* row = (is_query ? chunk.queries : chunk.keys).rows[lane_index()].data();
      const DType dtype = (is_query ? params_.q : params_.k).dtype;
      const auto [unit, squares] = C::kPieces == 2       ? scale_row<DType::f32, C::kWidth>(row)
                                   : dtype == DType::f16 ? scale_row<DType::f16, C::kWidth>(row)
                                                         : scale_row<DType::bf16, C::kWidth>(row);
      units = {units[1], unit * normaliser(params_, squares * unit * unit)};
    }
    return {units[0], units[1] * params_.scale};
  }

  // Leaves K K' in the solver's place and Q K' in that of the scores, as fp32.
  static TEGULA_DEVICE void multiply_by_keys(C& chunk) {
    struct Triangle {
      std::array<Tile, 3> tiles, tails;
    };
    Triangle key_products, query_products;
    TEGULA_UNROLL
    for (int step = 0; step < C::kWidth / kTile; ++step) {
      const std::array right{chunk.keys.right(0, step), chunk.keys.right(1, step)};
      const auto add = [&](Triangle& sum, const typename C::Keys& left) {
        multiply_add(sum.tiles[0], sum.tails[0], left.left(0, step), right[0]);
        const auto lower = left.left(1, step);
        multiply_add(sum.tiles[1], sum.tails[1], lower, right[0]);
        multiply_add(sum.tiles[2], sum.tails[2], lower, right[1]);
      };
      add(key_products, chunk.keys);
      add(query_products, chunk.queries);
    }
    const auto put = [](Square& square, Triangle& sum) {
      auto& tiles = sum.tiles;
      if constexpr (C::kPieces == 2) add_tails(tiles, sum.tails);
      for_each_element<3>([&](int tile, int row, int col) {
        if (col % 2 != 0) return;
        auto* pairs = reinterpret_cast<Pair*>(&square.rows[(tile > 0 ? kTile : 0) + Tile::row_of(row)]);
        pairs[((tile == 2 ? kTile : 0) + Tile::col_of(col)) / 2] = {tiles[tile].at(row, col),
                                                                    tiles[tile].at(row, col + 1)};
      });
    };
    put(chunk.solver, key_products);
    put(chunk.scores, query_products);
  }

  // This lane's row of a square up to the diagonal, times the decays and the columns' factors.
  static TEGULA_DEVICE Row decayed_row(const C& chunk, Square& square) {
    Row row;
    float decay = 1;
    TEGULA_UNROLL
    for (int quad = kChunk / 4 - 1; quad >= 0; --quad) {
      const Floats<4> products = floats_of(square, lane_index())[quad];
      const Floats<4> factors = chunk.column_factors[quad];
      const Floats<4> decays = chunk.token_decays[quad];
      TEGULA_UNROLL
      for (int at = 3; at >= 0; --at) {
        const bool is_past = 4 * quad + at <= lane_index();
        row[4 * quad + at] = is_past ? products[at] * factors[at] * decay : 0;
        if (is_past) decay *= decays[at];
      }
    }
    return row;
  }

  // Finds this lane's row of the solver by substitution, from the diagonal leftwards. Returns its unit.
  static TEGULA_DEVICE float solve(C& chunk, float key_unit, float beta) {
    Row row = decayed_row(chunk, chunk.solver);
    TEGULA_UNROLL
    for (int col = 0; col < kChunk; col += 4) {
      floats_of(chunk.solver, lane_index())[col / 4] = {row[col] * key_unit, row[col + 1] * key_unit,
                                                        row[col + 2] * key_unit, row[col + 3] * key_unit};
    }
    __syncwarp();

    TEGULA_UNROLL
    for (int col = 0; col < kChunk; ++col) row[col] = col == lane_index() ? beta : 0;
    TEGULA_UNROLL
    for (int known = kChunk - 1; known > 0; --known) {
      TEGULA_UNROLL
      for (int quad = kChunk / 4 - 1; quad >= 0; --quad) {
        if (4 * quad >= known) continue;
        const Floats<4> coupling = floats_of(chunk.solver, known)[quad];
        TEGULA_UNROLL
        for (int at = 3; at >= 0; --at) {
          if (4 * quad + at < known) row[4 * quad + at] -= row[known] * coupling[at];
        }
      }
    }
    __syncwarp();
    return split_row<kSolverBits>(chunk.solver, row);
  }

  // Stores this lane's row as pieces, whose sizes sum to less than 2^Bits. Returns their unit.
  template <int Bits>
  static TEGULA_DEVICE float split_row(Square& square, const Row& row) {
    Floats<4> sums{};
    TEGULA_UNROLL
    for (int col = 0; col < kChunk; ++col) sums[col % 4] += fabsf(row[col]);
    const float unit = unit_for<Bits>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    const float scale = inverse_of_unit(unit);
    TEGULA_UNROLL
    for (int first = 0; first < kChunk; first += kGroup) {
      Fragment<2> pieces;
      TEGULA_UNROLL
      for (int word = 0; word < 4; ++word) {
        split_into<2>(pieces.data(), word, row[first + 2 * word] * scale, row[first + 2 * word + 1] * scale);
      }
      reinterpret_cast<Fragment<2>*>(&square.rows[lane_index()])[first / kGroup] = pieces;
    }
    return unit;
  }

  const DeltaRuleParams& params_;
  const Task& task_;
  GateActivation activation_;
  TokenRows queries_, keys_, values_;
  Word gate_bits_ = 0;
  Word beta_bits_ = 0;
};

}  // namespace tegula::cuda
