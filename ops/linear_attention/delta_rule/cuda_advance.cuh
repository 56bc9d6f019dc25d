#pragma once

// One warp takes 16 columns of the state through a Chunk. It holds them transposed, so that each product's result is
// the next one's left operand and never leaves the registers. A tile's rows are then value channels, of which each lane
// has two neighbours, and its columns are key channels or tokens.

#include "linear_attention/delta_rule/cuda_chunk.cuh"
#include "linear_attention/delta_rule/cuda_inputs.cuh"

namespace tegula::cuda {

template <class C>
class StateColumns {
 public:
  TEGULA_DEVICE StateColumns(const DeltaRuleParams& params, const Task& task, bool stores_pairs)
      : params_(params), task_(task), stores_pairs_(stores_pairs) {
    for_each_stored(params.initial_state, [](float& entry, int, const float* stored) { entry = *stored; });
    units_ = rescale<kFullBits>(state_);
  }

  TEGULA_DEVICE void write(const TensorView& view) {
    for_each_stored(view, [&](float entry, int row, float* stored) { *stored = entry * units_[row]; });
  }

  TEGULA_DEVICE void advance(const C& chunk, Index first) {
    Tokens errors, out, out_tail;
    Pair largest{1, 1};  // The floor keeps the next rescaling finite.
    TEGULA_UNROLL
    for (int step = 0; step < kKeyTiles; ++step) {
      const Fragment<2> state = as_left(state_[step]);
      TEGULA_UNROLL
      for (int tile = 0; tile < kChunkTiles; ++tile) {
        multiply_add(errors[tile], state, chunk.keys.right(tile, step));
        multiply_add(out[tile], out_tail[tile], state, chunk.queries.right(tile, step));
      }
      for_each_element<1>(
          [&](int, int row, int col) { largest[row] = fmaxf(largest[row], fabsf(state_[step].at(row, col))); });
    }

    add_tails(out, out_tail);
    const Tokens values = read_values(chunk);
    for_each_token(chunk.key_factor, [&](int tile, int row, int col, float factor) {
      errors[tile].at(row, col) = values[tile].at(row, col) - errors[tile].at(row, col) * units_[row] * factor;
    });
    const Pair update_units = rescale<kErrorBits>(errors);
    const Tokens updates = times_triangle(errors, chunk.solver);

    const Tokens recalled = times_triangle(updates, chunk.scores);
    for_each_token(chunk.query_factor, [&](int tile, int row, int col, float factor) {
      out[tile].at(row, col) = out[tile].at(row, col) * units_[row] * factor;
    });
    for_each_token(chunk.score_factor, [&](int tile, int row, int col, float factor) {
      out[tile].at(row, col) += recalled[tile].at(row, col) * update_units[row] * factor;
    });
    write_out(out, first);
    add_updates(chunk, updates, update_units, largest);
  }

 private:
  static constexpr int kKeyTiles = C::kWidth / kTile;
  using Tokens = std::array<Tile, kChunkTiles>;

  // This lane's first, within the block.
  static TEGULA_DEVICE int channel() { return kTile * warp_index() + lane_index() / 4 * 2; }

  // Brings each row below 2^Bits, and returns the units.
  template <int Bits, std::size_t Tiles>
  static TEGULA_DEVICE Pair rescale(std::array<Tile, Tiles>& tiles) {
    Pair largest{};
    for_each_element<Tiles>(
        [&](int tile, int row, int col) { largest[row] = fmaxf(largest[row], fabsf(tiles[tile].at(row, col))); });
    const Pair units{unit_for<Bits>(row_max(largest[0])), unit_for<Bits>(row_max(largest[1]))};
    for_each_element<Tiles>(
        [&](int tile, int row, int col) { tiles[tile].at(row, col) *= inverse_of_unit(units[row]); });
    return units;
  }

  // Calls visit(tile, row, col, the token's number).
  template <class Visit>
  static TEGULA_DEVICE void for_each_token(const PerToken& numbers, Visit visit) {
    const std::array own{numbers.of_tile(0), numbers.of_tile(1)};
    for_each_element<kChunkTiles>([&](int tile, int row, int col) { visit(tile, row, col, own[tile][col]); });
  }

  static TEGULA_DEVICE Tokens times_triangle(const Tokens& tokens, const typename C::Square& triangle) {
    Tokens product;
    TEGULA_UNROLL
    for (int source = 0; source < kChunkTiles; ++source) {
      const Fragment<2> left = as_left(tokens[source]);
      TEGULA_UNROLL
      for (int tile = source; tile < kChunkTiles; ++tile)
        multiply_add(product[tile], left, triangle.right(tile, source));
    }
    return product;
  }

  // Calls visit(tile, col, token).
  template <class Visit>
  static TEGULA_DEVICE void for_each_pair(Visit visit) {
    TEGULA_UNROLL
    for (int index = 0; index < 4 * kChunkTiles; ++index)
      visit(index / 4, index % 4, index / 4 * kTile + Tile::col_of(index % 4));
  }

  TEGULA_DEVICE Tokens read_values(const C& chunk) const {
    Tokens values;
    const auto read = [&](DType dtype) {
      for_each_pair([&](int tile, int col, int token) {
        const Words<4>* row = chunk.values.rows[token].data();
        const Pair pair = C::kPieces == 2 ? reinterpret_cast<const Pair*>(row)[channel() / 2]
                                          : unpack(reinterpret_cast<const Word*>(row)[channel() / 2], dtype);
        values[tile].at(0, col) = pair[0];
        values[tile].at(1, col) = pair[1];
      });
    };
    C::kPieces == 1 && params_.v.dtype == DType::f16 ? read(DType::f16) : read(DType::bf16);
    return values;
  }

  TEGULA_DEVICE void write_out(const Tokens& out, Index first) const {
    const TensorView& view = params_.out;
    const Index column = task_.first_column + channel();
    const int count =
        column < view.sizes[3] ? static_cast<int>(std::min(task_.span.tokens.end - first, Index{kChunk})) : 0;
    const Index corner = offset_of(view, task_.span.batch, first + Tile::col_of(0), task_.head, column);
    const auto write = [&](auto store_pair) {
      for_each_pair([&](int tile, int col, int token) {
        const Index offset = corner + (token - Tile::col_of(0)) * view.strides[1];
        if (token < count) store_pair(offset, out[tile].at(0, col), out[tile].at(1, col));
      });
    };
    const auto write_halves = [&](DType dtype) {
      write([&](Index offset, float a, float b) {
        *reinterpret_cast<Word*>(static_cast<std::uint16_t*>(view.data) + offset) = pack(a, b, dtype);
      });
    };
    if (!stores_pairs_) {
      write([&](Index offset, float a, float b) {
        store(view, offset, a);
        if (column + 1 < view.sizes[3]) store(view, offset + view.strides[3], b);
      });
    } else if (view.dtype == DType::f32) {
      write([&](Index offset, float a, float b) {
        *reinterpret_cast<Pair*>(static_cast<float*>(view.data) + offset) = {a, b};
      });
    } else {
      view.dtype == DType::f16 ? write_halves(DType::f16) : write_halves(DType::bf16);
    }
  }

  // The new state's units come from a bound on it, so that it is born in range and needs no pass of its own.
  TEGULA_DEVICE void add_updates(const C& chunk, Tokens updates, const Pair& update_units, const Pair& largest) {
    Pair sums{0x1p-100f, 0x1p-100f};  // Another such floor.
    for_each_token(chunk.carry, [&](int tile, int row, int col, float carry) {
      sums[row] += fabsf(updates[tile].at(row, col) *= carry);
    });
    Pair kept, added;
    TEGULA_UNROLL
    for (int row = 0; row < 2; ++row) {
      constexpr float kKeyTimesLanes = 4 << kKeyBits;
      const float decayed_unit = chunk.decay * units_[row];
      const float bound =
          row_max(largest[row]) * decayed_unit + row_max(sums[row]) * kKeyTimesLanes * update_units[row];
      units_[row] = unit_for<kFullBits>(bound);
      kept[row] = decayed_unit * inverse_of_unit(units_[row]);
      added[row] = update_units[row] * inverse_of_unit(units_[row]);
    }
    for_each_element<kChunkTiles>([&](int tile, int row, int col) { updates[tile].at(row, col) *= added[row]; });

    const std::array left{as_left(updates[0]), as_left(updates[1])};
    TEGULA_UNROLL
    for (int step = 0; step < kKeyTiles; ++step) {
      // Tensor cores round towards zero, which would wear down a state that they added to chunk after chunk.
      Tile change;
      TEGULA_UNROLL
      for (int tile = 0; tile < kChunkTiles; ++tile)
        multiply_add(change, left[tile], chunk.keys.right_transposed(tile, step));
      for_each_element<1>([&](int, int row, int col) {
        state_[step].at(row, col) = fmaf(state_[step].at(row, col), kept[row], change.at(row, col));
      });
    }
  }

  // Calls visit(entry, row, address) for the entries that a state in memory has.
  template <class Visit>
  TEGULA_DEVICE void for_each_stored(const TensorView& view, Visit visit) {
    if (!view) return;
    const Index column = task_.first_column + channel();
    const int keys = static_cast<int>(view.sizes[2]) - Tile::col_of(0);
    const int channels = static_cast<int>(std::min<Index>(view.sizes[3] - column, 2));
    Index offset = offset_of(view, task_.sequence, task_.head, Tile::col_of(0), column);
    TEGULA_UNROLL
    for (int half = 0; half < 2 * kKeyTiles; ++half, offset += kTile / 2 * view.strides[2]) {
      TEGULA_UNROLL
      for (int index = 0; index < 4; ++index) {
        const int row = index / 2;
        const int col = index % 2;
        if (half * kTile / 2 + col < keys && row < channels) {
          visit(state_[half / 2].at(row, half % 2 * 2 + col), row,
                static_cast<float*>(view.data) + offset + offset_of(view, 0, 0, col, row));
        }
      }
    }
  }

  const DeltaRuleParams& params_;
  const Task& task_;
  bool stores_pairs_;
  std::array<Tile, kKeyTiles> state_;
  Pair units_;  // of this lane's two rows
};

}  // namespace tegula::cuda
