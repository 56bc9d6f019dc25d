#include "gemm/npu.h"

#include <stdexcept>
#include <tuple>

#include "npu/elementwise.h"

namespace tegula::npu {
namespace {

// Beyond this many terms, a sum of products of int8 could overflow.
constexpr Index kDeepestIntegers = (Index{1} << 17) - 1;

// The fastest loads start every row on a multiple of 512 bytes, and need a stride that fits 16 bits.
bool needs_repacking(const Matrix& matrix) { return matrix.stride >= 65536 || matrix.stride % 256 != 0; }

const char* layout_of(bool is_transposed) { return is_transposed ? "column-major" : "row-major"; }

struct Refusal {
  std::string argument, requirement, got;
};

std::optional<Refusal> refusal(const Instance& instance, const Product& product) {
  const Matrix &a = product.a.first, &b = product.b.first;
  if (a.dtype != instance.operands) return Refusal{"a", name_of(instance.operands), name_of(a.dtype)};
  if (product.c.first.dtype != instance.result.value_or(product.c.first.dtype)) {
    return Refusal{"out_dtype", name_of(instance.result.value_or(a.dtype)), name_of(product.c.first.dtype)};
  }
  for (const auto& [name, wanted, matrix] :
       {std::tuple{"a", instance.is_a_transposed, a}, {"b", instance.is_b_transposed, b}}) {
    const bool is_vector = matrix.rows <= 1 || matrix.cols <= 1;
    if (!is_vector && wanted == !matrix.is_transposed) {
      return Refusal{name, layout_of(!matrix.is_transposed), layout_of(matrix.is_transposed)};
    }
  }
  if (!instance.repacking) return {};
  if (product.c.count() != 1) return Refusal{"a", "one matrix", "a batch"};
  const Repacking needed{needs_repacking(a), needs_repacking(b)};
  if (needed == instance.repacking) return {};
  const bool is_a = needed.a != instance.repacking->a;
  return Refusal{is_a ? "a" : "b",
                 std::string("of a stride that needs ") + ((is_a ? needed.a : needed.b) ? "no padding" : "padding"),
                 std::to_string((is_a ? a : b).stride)};
}

// The elements that the busiest core moves. No time has been measured on a chip, so this has to stand in for one.
Index cost(const Instance& instance, Product product, Index cores) {
  product.tile_rows = instance.m, product.tile_cols = instance.n;
  const Repacking repacking = instance.repacking.value_or(Repacking{});
  const Index repacked = (repacking.a ? product.c.first.rows : 0) + (repacking.b ? product.c.first.cols : 0);
  return pieces_in(product.tasks(), cores) * (instance.m + instance.n) + 2 * pieces_in(repacked, cores);
}

const Instance& choose(const Queue& queue, const Product& product, Groups groups) {
  const Instance* best = nullptr;
  std::optional<Refusal> why;
  for (const Instance& instance : instances) {
    if (instance.is_for_a5 != queue.chip().is_a5 || instance.groups != groups) continue;
    if ((instance.operands == DType::i8) != (product.a.first.dtype == DType::i8)) continue;
    if (!queue.forced_instance().empty() && queue.forced_instance() != instance.name) continue;
    if (const auto refused = refusal(instance, product)) {
      why = refused;
    } else if (const Index cores = queue.chip().cube_cores;
               best == nullptr || cost(instance, product, cores) < cost(*best, product, cores)) {
      best = &instance;
    }
  }
  if (best != nullptr) return *best;
  if (why) decline(why->argument, why->requirement, why->got);
  throw std::runtime_error("Ascend: this chip has no instance of that product");
}

Matrices repack(Queue& queue, const Matrix& from, Index width) {
  constexpr const char* kProgram = "gemm/ascend/repack";
  const Index whole = from.cols / width, rest = from.cols % width;
  const Matrices panels = queue.matrices("the panels", queue.take(from.dtype, {whole + 1, from.rows, width}));
  queue.run_on_vectors(kProgram, Elementwise{{from.col_range(0, width), 1, whole, 0, width},
                                             {},
                                             {panels.first, 1, whole, 0, panels.inner_stride}});
  queue.run_on_vectors(kProgram,
                       Elementwise{{from.col_range(whole * width, rest)}, {}, {panels[whole].col_range(0, rest)}});
  return panels;
}

}  // namespace

void multiply(Queue& queue, Product product, Groups groups) {
  const Matrix a = product.a.first, b = product.b.first;
  if (a.dtype != b.dtype) decline("b", std::string(name_of(a.dtype)) + " like a", name_of(b.dtype));
  if (a.dtype == DType::i8 && a.cols > kDeepestIntegers) {
    decline("a", "at most " + std::to_string(kDeepestIntegers) + " wide", std::to_string(a.cols));
  }
  const Instance& instance = choose(queue, product, groups);
  if (product.c.count() * product.c.first.rows * product.c.first.cols == 0) return;

  product.depth = a.cols;
  product.tile_rows = instance.m, product.tile_cols = instance.n;
  if (instance.repacking && instance.repacking->a) product.a = repack(queue, a, instance.k);
  if (instance.repacking && instance.repacking->b) product.b = repack(queue, b, instance.n);
  const std::string program = std::string("gemm/instances/") + instance.name;
  a.dtype == DType::i8 ? queue.run_pipeline(program.c_str(), product) : queue.run_on_cubes(program.c_str(), product);
}

}  // namespace tegula::npu
