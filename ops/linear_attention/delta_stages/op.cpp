// The stages under the names, argument orders and layouts of pto-kernels.

#include <string>

#include "linear_attention/delta_stages/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// A call whose tensors hold all sequences along one axis of tokens.
class Stage : public Call {
 public:
  using Call::Call;

  void expect_sequences(Index tokens, Index batch_size, Index seq_len, const OptionalTensor& cu_seqlens) {
    if (cu_seqlens && cu_seqlens->numel() != 1) {
      expect_integers("cu_seqlens", *cu_seqlens);
      expect_layout("cu_seqlens", *cu_seqlens, "[N + 1]");
      if (cu_seqlens->size(0) == 0) refuse("cu_seqlens", "[N + 1]", "[0]");
      expect_count("batch_size", batch_size, cu_seqlens->size(0) - 1, "sequences in cu_seqlens");
      cu_seqlens_ = view(cu_seqlens);
      length_ = tokens;
      return;
    }
    if (batch_size < 0 || (batch_size == 0 ? tokens : tokens % batch_size) != 0) {
      refuse("batch_size", "a divisor of the " + std::to_string(tokens) + " tokens", std::to_string(batch_size));
    }
    if (batch_size > 0) expect_count("seq_len", seq_len, tokens / batch_size, "tokens over batch_size");
    batch_ = batch_size;
    length_ = batch_size > 0 ? seq_len : 0;
  }

  Chunking chunking(Index chunk_size) const {
    if (chunk_size < 1) refuse("chunk_size", "positive", std::to_string(chunk_size));
    return {op(), chunk_size, cu_seqlens_};
  }

  // From [T, H, D] to the kernels' [B, H, T, D].
  TensorView from_tokens(const TensorView& tensor) const {
    TensorView batched = tensor.unsqueezed(0);
    batched.sizes[0] = batch_;
    batched.sizes[1] = length_;
    batched.strides[0] = length_ * tensor.strides[0];
    return batched.transposed(1, 2);
  }

 private:
  void expect_count(const char* name, Index got, Index count, const char* of_what) const {
    if (got != count) refuse(name, std::to_string(count) + ", the number of " + of_what, std::to_string(got));
  }

  Index batch_ = 1;
  Index length_ = 0;
  TensorView cu_seqlens_;
};

// Heads and channels are summed alike, so they make one long row wherever they are evenly spaced.
TensorView as_long_rows(TensorView gates) {
  gates.sizes[2] *= std::exchange(gates.sizes[1], 1);
  return gates;
}

Tensor sum_gates(Stage stage, const char* layout, const Tensor& g, Index batch_size, Index seq_len,
                 const OptionalTensor& cu_seqlens, Index chunk_size) {
  stage.expect_floats("g", g);
  stage.expect_layout("g", g, layout);
  stage.expect_sequences(g.size(0), batch_size, seq_len, cu_seqlens);
  Tensor sums = Call::empty(shape_of(g), DType::f32);
  const auto rows = [&](const Tensor& tensor) {
    if (g.dim() == 2) return stage.from_tokens(Call::view(tensor).unsqueezed(1));
    const bool is_even = g.stride(1) == g.size(2) * g.stride(2);
    return stage.from_tokens(is_even ? as_long_rows(Call::view(tensor)) : Call::view(tensor));
  };
  Call::launch(chunk_cumsum, {stage.chunking(chunk_size), rows(g), rows(sums)});
  return sums;
}

Tensor pto_gdn_chunk_cumsum(const Tensor& g, Index batch_size, Index seq_len, const OptionalTensor& cu_seqlens,
                            Index chunk_size) {
  return sum_gates(Stage("pto_gdn_chunk_cumsum"), "[T, H]", g, batch_size, seq_len, cu_seqlens, chunk_size);
}

Tensor pto_kda_gate_cumsum(const Tensor& g, Index batch_size, Index seq_len, const OptionalTensor& cu_seqlens,
                           Index chunk_size) {
  return sum_gates(Stage("pto_kda_gate_cumsum"), "[T, H, K]", g, batch_size, seq_len, cu_seqlens, chunk_size);
}

constexpr const char* kCumsum =
    "(Tensor g, SymInt batch_size, SymInt seq_len, Tensor? cu_seqlens=None, *, int chunk_size=128) -> Tensor";
TEGULA_OPERATOR(pto_gdn_chunk_cumsum, kCumsum);
TEGULA_OPERATOR(pto_kda_gate_cumsum, kCumsum);

}  // namespace
}  // namespace tegula::bridge
