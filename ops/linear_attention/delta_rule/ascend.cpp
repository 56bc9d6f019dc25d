#include "linear_attention/delta_rule/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/chunks.h"
#include "npu/io.h"
#include "npu/math.h"

namespace tegula::npu {

class Inputs {
 public:
  AICORE explicit Inputs(const DeltaInputs& inputs) : inputs_(inputs) {}

  AICORE void run(Index task) {
    const Index band = task / inputs_.parts(), part = task % inputs_.parts();
    const Tokens sequence{band / inputs_.bands(), most(part - 1, 0), 0, inputs_.betas.first.rows};
    const Tokens tokens = sequence.part(band % inputs_.bands() * DeltaInputs::kTokens, DeltaInputs::kTokens);
    if (part > 0) {
      normalise(tokens.in(inputs_.unit_q), tokens.in(inputs_.q));
      return normalise(tokens.in(inputs_.unit_k), tokens.in(inputs_.k));
    }
    for (const Piece piece : pieces_of<Band>(tokens.count, inputs_.betas.first.cols)) {
      find_gates(tokens, piece);
      split_gates(tokens.in(inputs_.gates), piece);
      load_or_fill(tokens.in(inputs_.beta)[piece], 1);
      if (inputs_.beta_sigmoid_scale != 0) sigmoid(b_.x, inputs_.beta_sigmoid_scale, b_.spare);
      io_.store(tokens.in(inputs_.betas)[piece], b_.x);
    }
  }

 private:
  using Band = Block<DeltaInputs::kTokens, 128>;
  struct Blocks : Ub {
    Band x{*this}, spare{*this}, second_spare{*this}, third_spare{*this};
    Line<128> line{*this}, part{*this};
  };

  AICORE void load_or_fill(const Matrix& from, float otherwise) {
    from ? io_.load(b_.x, from) : fill(b_.x.shaped(from.rows, from.cols), otherwise);
  }

  AICORE void find_gates(Tokens tokens, Piece piece) {
    load_or_fill(tokens.in(inputs_.g)[piece], 0);
    if (!inputs_.a_log) return;
    if (inputs_.dt_bias) {
      io_.load(b_.line, inputs_.dt_bias.col_range(piece.col, piece.cols));
      add(b_.x, b_.x, per_col(b_.line));
    }
    softplus(b_.x, b_.spare, b_.second_spare, b_.third_spare);
    io_.load(b_.line, inputs_.a_log.col_range(piece.col, piece.cols));
    exp(b_.line, b_.line);
    mul(b_.line, b_.line, -1.0f);
    mul(b_.x, b_.x, per_col(b_.line));
  }

  // Into multiples of 2^-8, whose sums over a chunk are exact, and the rest.
  AICORE void split_gates(const Matrix& gates, Piece piece) {
    // Any lower gate forgets everything too, and an infinite one would make differences NaN.
    constexpr float kLowest = -200;
    larger(b_.x, b_.x, kLowest);
    mul(b_.spare, b_.x, 256.0f);
    round(b_.spare, b_.spare, pto::RoundMode::CAST_RINT);
    mul(b_.spare, b_.spare, 1.0f / 256);
    sub(b_.x, b_.x, b_.spare);
    io_.store(gates[piece], b_.spare);
    io_.store(gates.col_range(gates.cols / 2, gates.cols / 2)[piece], b_.x);
  }

  AICORE void normalise(const Matrix& to, const Matrix& from) {
    const Pieces pieces = pieces_of<Band>(from.rows, from.cols);
    fill(b_.line.shaped(1, from.rows), 1e-6f);
    for (const Piece piece : pieces) {
      io_.load(b_.x, from[piece]);
      mul(b_.spare, b_.x, b_.x);
      row_sums(b_.part, b_.spare);
      add(b_.line, b_.line, b_.part);
    }
    sqrt(b_.line, b_.line);
    for (const Piece piece : pieces) {
      if (pieces.across() > 1) io_.load(b_.x, from[piece]);
      div(b_.x, b_.x, per_row(b_.line));
      io_.store(to[piece], b_.x);
    }
  }

  const DeltaInputs& inputs_;
  Io io_;
  Blocks b_ = allocate<Blocks>();
};

AICORE inline void delta_inputs(const DeltaInputs& arguments) {
  Inputs inputs(arguments);
  for (Index task = first_task(); task < arguments.tasks(); task += task_step()) inputs.run(task);
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, delta_inputs, DeltaInputs);
