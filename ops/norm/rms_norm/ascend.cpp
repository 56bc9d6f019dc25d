// Each statistic takes a pass over a band of rows. A band that fits a block is read once, and a longer one in each
// pass.

#include "norm/rms_norm/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/io.h"
#include "npu/math.h"

namespace tegula::npu {

template <int R, int C>
class Band {
 public:
  AICORE Band(const RowNorm& norm, Io& io, Index task)
      : norm_(norm),
        io_(io),
        item_(task / norm.bands()),
        row_(task % norm.bands() * R),
        pieces_{least(R, norm.x.first.rows - row_), norm.x.first.cols, R, C} {}

  AICORE void run() {
    if (norm_.centres) {
      // What is left after the first mean is exact, so a large mean costs no digits.
      average(b_.mean, Stage::loaded);
      average(b_.rest_of_mean, Stage::shifted);
    }
    if (norm_.normalises) {
      average(b_.deviation, Stage::centred);
      add(b_.deviation, b_.deviation, norm_.eps);
      sqrt(b_.deviation, b_.deviation);
    }
    if (norm_.scales) find_scales();
    for (const Piece piece : pieces_) {
      advance(piece, Stage::normed);
      if (norm_.scales) quantise();
      io_.store(part_of(norm_.out, piece), b_.x);
    }
  }

 private:
  enum class Stage : std::uint8_t { none, loaded, shifted, centred, normed };

  struct Blocks : Ub {
    Block<R, C> x{*this}, spare{*this};
    Line<C> channels{*this};
    Line<32> mean{*this}, rest_of_mean{*this}, deviation{*this}, scale{*this}, zero_or_nan{*this}, part{*this};
  };

  AICORE Matrix part_of(const Matrices& tensor, Piece piece) const {
    return tensor[item_].row_range(row_, pieces_.rows)[piece];
  }

  AICORE PerCol<C> channels(const Matrix& values, Piece piece, float offset = 0) {
    io_.load(b_.channels, values.col_range(piece.col, piece.cols));
    if (offset != 0) add(b_.channels, b_.channels, offset);
    return per_col(b_.channels);
  }

  AICORE void load(Piece piece) {
    io_.load(b_.x, part_of(norm_.x, piece));
    if (!norm_.residual) return;
    io_.load(b_.spare, part_of(norm_.residual, piece));
    add(b_.x, b_.x, b_.spare);
    if (piece.col < stored_cols_) return;
    io_.store(part_of(norm_.total, piece), b_.x);
    stored_cols_ += piece.cols;
  }

  AICORE void normalise(Piece piece) {
    auto& x = b_.x;
    div(x, x, per_row(b_.deviation));
    if (norm_.weight) mul(x, x, channels(norm_.weight, piece, norm_.weight_offset));
    if (norm_.bias) add(x, x, channels(norm_.bias, piece));
    if (norm_.smooth) mul(x, x, channels(norm_.smooth, piece));
    if (!norm_.gate) return;
    io_.load(b_.spare, part_of(norm_.gate, piece));
    if (!norm_.sigmoid_gate) mul(x, x, b_.spare);
    times_sigmoid(x, b_.spare, b_.spare);
  }

  // Brings a piece to `wanted` in the block x.
  AICORE void advance(Piece piece, Stage wanted) {
    const Stage reached = pieces_.across() == 1 ? stage_ : Stage::none;
    if (reached < Stage::loaded) load(piece);
    if (norm_.centres && reached < Stage::shifted && wanted >= Stage::shifted) sub(b_.x, b_.x, per_row(b_.mean));
    if (norm_.centres && reached < Stage::centred && wanted >= Stage::centred)
      sub(b_.x, b_.x, per_row(b_.rest_of_mean));
    if (norm_.normalises && reached < Stage::normed && wanted == Stage::normed) normalise(piece);
    stage_ = wanted;
  }

  // Of the values at that stage, or of their squares once they are centred.
  AICORE void average(Line<32>& to, Stage stage) {
    fill(to.shaped(1, pieces_.rows), 0);
    for (const Piece piece : pieces_) {
      advance(piece, stage);
      if (stage == Stage::centred) mul(b_.spare, b_.x, b_.x);
      row_sums(b_.part, stage == Stage::centred ? b_.spare : b_.x);
      add(to, to, b_.part);
    }
    divide(to, static_cast<float>(pieces_.cols));
  }

  // TDIVS may multiply by the reciprocal, which rounds twice.
  AICORE void divide(Line<32>& line, float divisor) {
    fill(b_.part.shaped(1, line.cols), divisor);
    div(line, line, b_.part);
  }

  AICORE void find_scales() {
    fill(b_.scale.shaped(1, pieces_.rows), 0);
    // A maximum may drop NaN. This sum is NaN unless the row is finite.
    fill(b_.zero_or_nan.shaped(1, pieces_.rows), 0);
    for (const Piece piece : pieces_) {
      advance(piece, Stage::normed);
      abs(b_.spare, b_.x);
      row_maxima(b_.part, b_.spare);
      larger(b_.scale, b_.scale, b_.part);
      mul(b_.spare, b_.x, 0.0f);
      row_sums(b_.part, b_.spare);
      add(b_.zero_or_nan, b_.zero_or_nan, b_.part);
    }
    divide(b_.scale, 127);
    // A subnormal scale is so coarse that the codes could pass 127. It becomes 0, as on the CPU.
    add(b_.part, b_.scale, -__FLT_MIN__);
    keep_where(b_.scale, b_.scale, b_.part, pto::CmpMode::GE);
    add(b_.scale, b_.scale, b_.zero_or_nan);
    io_.store(norm_.scales.col_range(item_ * norm_.x.first.rows + row_, pieces_.rows), b_.scale);
  }

  AICORE void quantise() {
    div(b_.x, b_.x, per_row(b_.scale));
    round(b_.x, b_.x, pto::RoundMode::CAST_RINT);
    // A scale of 0 or NaN has made them infinite or NaN.
    abs(b_.spare, b_.x);
    add(b_.spare, b_.spare, -256.0f);
    keep_where(b_.x, b_.x, b_.spare, pto::CmpMode::LT);
  }

  const RowNorm& norm_;
  Io& io_;
  Index item_, row_;
  Pieces pieces_;
  Blocks b_ = allocate<Blocks>();
  Stage stage_ = Stage::none;
  Index stored_cols_ = 0;  // of the total
};

AICORE inline void row_norm(const RowNorm& norm) {
  Io io;
  for (Index task = first_task(); task < norm.tasks(); task += task_step()) {
    if (norm.band() == 32) Band<32, 128>(norm, io, task).run();
    if (norm.band() == 4) Band<4, 1024>(norm, io, task).run();
    if (norm.band() == 1) Band<1, 4096>(norm, io, task).run();
  }
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, row_norm, RowNorm);
