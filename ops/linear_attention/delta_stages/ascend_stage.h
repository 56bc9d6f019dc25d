#pragma once

// What the mixed stages' kernels share.

#include "linear_attention/delta_stages/ascend.h"
#include "npu/chunks.h"
#include "npu/pipeline.h"

namespace tegula::npu {

template <class Arguments>
struct Stage : Steps {
  using Cube = SmallCube;
  using Slot = typename Arguments::Slot;
  using Band = Block<32, 128>;

  struct ChunkTask : Rounds {
    Tokens chunk;
    Index number = 0;
  };
  struct Blocks : Ub {
    Band x{*this}, exponents{*this}, spare{*this}, other_spare{*this};
    Line<128> factors{*this}, down{*this}, across{*this};
  };

  const Arguments& stage;
  ChunkWalk walk{stage.chunks};
  Blocks b = allocate<Blocks>();

  AICORE explicit Stage(const Arguments& arguments) : stage(arguments) {}

  AICORE ChunkTask chunk_task(Index index, Index rounds) {
    const Tokens chunk = walk.chunk(index / stage.heads(), index % stage.heads());
    return {{chunk.count > 0 ? rounds : 0}, chunk, index / stage.heads()};
  }

  AICORE Matrix keys_of(Tokens tokens) const { return tokens.in(stage.k, stage.heads()); }
  AICORE static Pieces own_bands(Tokens chunk) { return own_pieces<Band>(chunk.count, 1); }

  // The cube core reads fp32 where it lies, and other types from a copy in `room`.
  AICORE static Matrix as_floats(const Matrix& matrix, const Matrix& room) {
    return matrix.dtype == DType::f32 ? matrix : room.corner(matrix.rows, matrix.cols);
  }
  AICORE void provide_floats(Io& io, const Matrix& matrix, const Matrix& room) {
    if (matrix.dtype != DType::f32) copy_own_rows(io, room, matrix, b.x);
  }

  // Multiplies each row of a band by its factor.
  AICORE void scale_rows(Io& io, const Matrix& to, const Matrix& from, Piece band) {
    for (const Piece piece : pieces_of<Band>(band.rows, from.cols)) {
      io.load(b.x, from.row_range(band.row, band.rows)[piece]);
      mul(b.x, b.x, per_row(b.factors));
      io.store(to.row_range(band.row, band.rows)[piece], b.x);
    }
  }

  // to(i) = exp(G(i))
  AICORE void find_decays(Io& io, Line<128>& to, Tokens tokens) {
    io.load_column(to, tokens.in(stage.gates.sums));
    if (stage.gates.rests) {
      io.load_column(b.across, tokens.in(stage.gates.rests));
      add(to, to, b.across);
    }
    exp(to, to);
  }

  // exponents(i, j) = G(i) - G(j)
  AICORE void find_exponents(Io& io, Tokens rows, Tokens cols) {
    find_differences(io, b.exponents, stage.gates.sums, rows, cols);
    if (!stage.gates.rests) return;
    find_differences(io, b.spare, stage.gates.rests, rows, cols);
    add(b.exponents, b.exponents, b.spare);
  }

  AICORE void find_differences(Io& io, Band& to, const Matrices& values, Tokens rows, Tokens cols) {
    io.load_column(b.down, rows.in(values));
    io.load_column(b.across, cols.in(values));
    differences(to, b.down, b.across);
  }

  // Multiplies x, a piece of a chunk's matrix, by the decays and by the mask. Queries see their own keys, and if the
  // mask lets them see later ones, those do not grow.
  AICORE void decay_and_mask(Io& io, Tokens chunk, Piece piece, const Matrix& mask, bool are_queries) {
    find_exponents(io, chunk.part(piece.row, piece.rows), chunk.part(piece.col, piece.cols));
    auto& ages = b.spare;
    count_up(b.down, piece.row, piece.rows);
    count_up(b.across, piece.col, piece.cols);
    differences(ages, b.down, b.across);
    if (mask && are_queries) {
      fill(b.other_spare.shaped(piece.rows, piece.cols), __builtin_inff());
      keep_where(b.other_spare, b.other_spare, ages, pto::CmpMode::GE);
      smaller(b.exponents, b.exponents, b.other_spare);
    }
    exp(b.exponents, b.exponents);
    mul(b.x, b.x, b.exponents);
    if (!mask) return keep_where(b.x, b.x, ages, are_queries ? pto::CmpMode::GE : pto::CmpMode::GT);
    io.load(b.spare, mask[piece]);
    mul(b.x, b.x, b.spare);
    keep_where(b.x, b.x, b.spare, pto::CmpMode::NE);
  }
};

}  // namespace tegula::npu
