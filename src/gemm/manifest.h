#pragma once

// Every way of computing a matrix product is an Instance in the manifest. src/gemm/generator lists them.

#include <cstdint>
#include <optional>
#include <span>

#include "core/api.h"
#include "core/isa.h"
#include "gemm/problem.h"

namespace tegula::gemm {

// `any` takes every other layout too.
enum class Layout : std::uint8_t { row, column, packed, any };

struct Operand {
  std::optional<DType> dtype;  // or else any float type
  Layout layout;

  bool operator==(const Operand&) const = default;
};

inline Layout layout_of(const MatrixView& matrix) {
  return matrix.col_stride == 1 ? Layout::row : (matrix.row_stride == 1 ? Layout::column : Layout::any);
}
inline Layout layout_of_b(const Problem& problem) {
  return !problem.b_is_packed ? layout_of(problem.b) : (problem.packed_transposed ? Layout::any : Layout::packed);
}

struct Extent {
  Index m, n, k;
};

struct Instance;

// The code that a family's instances share. Its functions see only problems whose operands the instance takes.
struct Family {
  const char* name;
  Slicing slicing;
  const char* (*refusal)(const Instance&, const Problem&);
  // Whether it is the fastest choice, given that it can and that no earlier instance is.
  bool (*suits)(const Instance&, const Problem&);
  Index (*workspace)(const Instance&, const Problem&);
  void (*run)(const Instance&, const Problem&);
  // Untuned, the instance whose block is nearest to this is taken. Null stands for the first that is listed.
  Extent (*preferred_block)(const Instance&, const Problem&) = nullptr;
  // Another name for filters, such as 00_basic_matmul. Not all have one.
  const char* numbered_name = nullptr;
};

// Instances are constants, so any number of threads may use one at once.
struct TEGULA_API Instance {
  const char* name;
  const Family* family;
  Operand a, b, c;
  // The most that a task takes at a time. A block that is narrower may be deeper, and the other way round.
  Extent block;
  // The sums that registers hold.
  int tile_rows, tile_cols;
  // It computes c' = b' * a', so its block and its tile are those of c'.
  bool is_transposed;

  // Whether it is meant for these types and layouts, and this slicing.
  bool takes(const Problem& problem) const;
  // Why it cannot compute the problem, or null if it can. The other two need that it can.
  const char* refusal(const Problem& problem) const;
  // The most bytes of scratch memory that one thread takes.
  Index workspace(const Problem& problem) const;
  void run(const Problem& problem) const;
};

// The single product that an instance computes in place of this one.
inline Problem oriented(const Instance& instance, const Problem& problem) {
  return instance.is_transposed ? problem.transposed() : problem;
}

// The instances for an instruction set. The last computes every problem, whatever its operands and slicing.
TEGULA_API std::span<const Instance> manifest(Isa isa = active_isa());

// What `run` uses when nothing has been tuned for the problem.
TEGULA_API const Instance& untuned_choice(const Problem& problem);

}  // namespace tegula::gemm
