#pragma once

// Checks the arguments of a stage in the layouts of pto-kernels, and turns them into the kernels' [B, H, T, ...].

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "linear_attention/delta_stages/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {

// GDN has a gate for each head, and KDA one for each key channel. KDA also puts the heads of its keys first.
enum class Rule : std::uint8_t { gdn, kda };

// The sizes come from the first tensor that has them. Call `keys` or `expect_sequences` first.
class StageCall : public Call {
 public:
  struct Batch {
    std::optional<Index> size;
    std::optional<Index> seq_len;
    const OptionalTensor& cu_seqlens;
  };

  StageCall(const char* op, Rule rule) : Call(op), rule_(rule) {}

  void expect_sequences(Index tokens, const Batch& batch) {
    tokens_ = tokens;
    sequences_ = required("batch_size", batch.size);
    length_ = required("seq_len", batch.seq_len);
    if (batch.cu_seqlens && batch.cu_seqlens->numel() != 1) {
      expect_count("batch_size", sequences_, count_sequences(*batch.cu_seqlens), "sequences in cu_seqlens");
      cu_seqlens_ = view(batch.cu_seqlens);
      length_ = tokens;
    } else if (sequences_ < 0 || (sequences_ == 0 ? tokens : tokens % sequences_) != 0) {
      refuse("batch_size", "a divisor of the " + std::to_string(tokens) + " tokens" + as_keys_say(),
             std::to_string(sequences_));
    } else if (sequences_ == 0) {
      length_ = 0;
    } else if (length_ != tokens / sequences_) {
      refuse("seq_len", std::to_string(tokens / sequences_) + ", the number of tokens over batch_size" + as_keys_say(),
             std::to_string(length_));
    }
  }

  // [T, HK, K], or [HK, T, K] for KDA.
  TensorView keys(const char* name, const Tensor& keys, const Batch& batch) {
    expect_floats(name, keys);
    expect_layout(name, keys, keys_layout());
    keys_name_ = name;
    key_heads_ = keys.size(rule_ == Rule::gdn ? 1 : 0);
    key_width_ = keys.size(2);
    expect_sequences(keys.size(rule_ == Rule::gdn ? 0 : 1), batch);
    return keys_like(name, keys, keys);
  }

  TensorView keys_like(const char* name, const Tensor& keys, const Tensor& first) {
    expect_floats(name, keys, shape_of(first));
    return rule_ == Rule::gdn ? by_token(view(keys)) : by_head(view(keys));
  }

  // [T, H, width], of any width unless one is given.
  TensorView values(const char* name, const Tensor& values, const char* layout, std::optional<Index> width = {}) {
    expect_heads(name, values, layout, 1);
    expect_fit(name, values, {tokens_, heads_, width.value_or(values.size(2))});
    return by_token(view(values));
  }

  // [H, T].
  TensorView per_head(const char* name, const Tensor& tensor) {
    expect_heads(name, tensor, "[H, T]", 0);
    expect_fit(name, tensor, {heads_, tokens_});
    return by_head(view(tensor).unsqueezed(2));
  }

  // [H, T], or [H, T, K] for KDA.
  TensorView gate_sums(const char* name, const Tensor& sums) {
    if (rule_ == Rule::gdn) return per_head(name, sums);
    expect_heads(name, sums, "[H, T, K]", 0);
    expect_fit(name, sums, {heads_, tokens_, key_width_});
    return by_head(view(sums));
  }

  TensorView mask(const char* name, const Tensor& mask) {
    expect_floats(name, mask);
    expect_layout(name, mask, "[C, C]");
    if (mask.size(0) != mask.size(1) || mask.size(0) == 0) refuse(name, "[C, C] with C > 0", to_text(shape_of(mask)));
    return view(mask);
  }

  Chunking chunking(Index chunk_size, const char* count_from = "total_chunks") const {
    if (chunk_size < 1) refuse("chunk_size", "positive", std::to_string(chunk_size));
    return {op(), chunk_size, cu_seqlens_, count_from};
  }

  // Only the kernel reads cu_seqlens. The bounds here keep a wild count from being allocated before that.
  // `states` is the tensor whose shape gave the count, if one did.
  Index total_chunks(std::optional<Index> given, const Chunking& chunking, const Tensor* states = nullptr) const {
    const Index count = required(chunking.count_from, given);
    const Index each = length_ == 0 ? 0 : (length_ - 1) / chunking.length + 1;
    const Index least = cu_seqlens_ ? each : sequences_ * each;
    const Index most = cu_seqlens_ ? least + sequences_ - 1 : least;
    if (count >= least && count <= most) return count;

    const char* bound = least == most ? "" : (count < least ? "at least " : "at most ");
    const std::string rule = "the number of chunks, which is " +
                             (bound + std::to_string(count < least ? least : most)) +
                             " for T = " + std::to_string(tokens_) + ", N = " + std::to_string(sequences_) +
                             " and C = " + std::to_string(chunking.length);
    if (states == nullptr) refuse(chunking.count_from, rule, std::to_string(count));
    refuse(chunking.count_from, "[NC * H, K, V] with H = " + std::to_string(heads_) + " and NC " + rule,
           to_text(shape_of(*states)));
  }

  void expect_count(const char* name, Index got, Index count, const char* of_what) const {
    if (got != count) refuse(name, std::to_string(count) + ", the number of " + of_what, std::to_string(got));
  }

  Index sequences() const { return sequences_; }
  Index heads() const { return heads_; }
  Index key_width() const { return key_width_; }
  Tensor empty_values(Index width, const Tensor& like) const { return empty({tokens_, heads_, width}, dtype_of(like)); }

  // From [T, H, D].
  TensorView by_token(const TensorView& tensor) const {
    return tensor.unflattened(0, cu_seqlens_ ? 1 : sequences_, length_).transposed(1, 2);
  }

 private:
  TensorView by_head(const TensorView& tensor) const { return by_token(tensor.transposed(0, 1)); }

  const char* keys_layout() const { return rule_ == Rule::gdn ? "[T, HK, K]" : "[HK, T, K]"; }

  // For errors. Keys in the other rule's layout pass their own checks, and make a later argument look wrong.
  std::string as_keys_say() const {
    if (keys_name_ == nullptr) return "";
    const Shape shape =
        rule_ == Rule::gdn ? Shape{tokens_, key_heads_, key_width_} : Shape{key_heads_, tokens_, key_width_};
    return std::string(" (") + keys_name_ + " is read as " + keys_layout() + " = " + to_text(shape) + ")";
  }

  void expect_fit(const char* name, const Tensor& tensor, const Shape& shape) const {
    if (std::ranges::equal(tensor.sizes(), shape)) return;
    refuse(name, "of shape " + to_text(shape) + as_keys_say(), to_text(shape_of(tensor)));
  }

  Index required(const char* name, std::optional<Index> value) const {
    if (!value) refuse(name, "given", "None");
    return *value;
  }

  void expect_heads(const char* name, const Tensor& tensor, const char* layout, int dim) {
    expect_floats(name, tensor);
    expect_layout(name, tensor, layout);
    if (heads_ >= 0) return;
    heads_ = tensor.size(dim);
    if ((key_heads_ == 0 ? heads_ : heads_ % key_heads_) != 0) {
      refuse(name,
             layout + (" with H a multiple of the keys' " + std::to_string(key_heads_)) + " heads" + as_keys_say(),
             to_text(shape_of(tensor)));
    }
  }

  Rule rule_;
  const char* keys_name_ = nullptr;
  Index tokens_ = 0;
  Index sequences_ = 0;
  Index length_ = 0;  // of a batch entry
  Index key_heads_ = 0;
  Index key_width_ = 0;
  Index heads_ = -1;
  TensorView cu_seqlens_;
};

}  // namespace tegula::bridge
