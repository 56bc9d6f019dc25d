// The families that are the blocked loops and no more. They differ in what they pack.

#include <algorithm>

#include "gemm/block.h"
#include "gemm/panel.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Family;
using gemm::Instance;
using gemm::Problem;

template <Packs A, Packs B>
Packing packing_of(const Instance& instance) {
  return instance.is_transposed ? Packing{B, A} : Packing{A, B};
}

template <Packs A, Packs B>
const char* refusal(const Instance& instance, const Problem& problem) {
  if (const char* reason = orientation_refusal(instance, problem)) return reason;
  if (packing_of<A, B>(instance).a != Packs::never) return nullptr;
  const Problem own = oriented(instance, problem);
  const Recipe recipe = recipe_for(own);
  return recipe.reads_a && own.a.cols % recipe.run == 0 ? nullptr : "an odd depth or stride needs packing";
}

// Packing b is a pass over it that a few rows do not repay, unless a panel has only a line of each of b's long rows.
bool suits_no_packing(const Instance& instance, const Problem& problem) {
  const Problem own = oriented(instance, problem);
  const bool streams_well = kPanelWidth * Index{sizeof(float)} > kCacheLine || own.b.row_stride <= 256;
  return streams_well && own.c.rows <= kThin && own.c.cols > own.c.rows;
}

// The rows of an unpacked b may share a few of the cache's sets, and each takes an entry of the TLB.
gemm::Extent shallow_block(const Instance& instance, const Problem& problem) {
  return {block_for_the_cache(instance, problem).m, 256, 256};
}

template <Packs A, Packs B>
constexpr Family family(const char* name, const char* numbered_name, bool (*suits)(const Instance&, const Problem&)) {
  const auto run = [](const Instance& instance, const Problem& problem) {
    run_in_blocks(instance, problem, packing_of<A, B>(instance));
  };
  return {name,
          gemm::Slicing::none,
          refusal<A, B>,
          suits,
          block_workspace,
          run,
          B == Packs::never ? shallow_block : block_for_the_cache,
          numbered_name};
}

// Bytes pack so quickly that only a c too narrow for a vector is worth transposing.
bool suits_integers(const Instance& instance, const Problem& problem) {
  return !instance.is_transposed || (2 * problem.c.cols <= simd::kLanes && problem.c.rows > problem.c.cols);
}

// The others are for the tuner to find.
bool never(const Instance& /*instance*/, const Problem& /*problem*/) { return false; }

}  // namespace

extern constinit const Family basic_matmul =
    family<Packs::natural, Packs::natural>("basic_matmul", "00_basic_matmul", suits_orientation);

extern constinit const Family optimized_matmul_without_padding = family<Packs::never, Packs::never>(
    "optimized_matmul_without_padding", "06_optimized_matmul_without_padding", suits_no_packing);
extern constinit const Family optimized_matmul_padding_a_only =
    family<Packs::always, Packs::never>("optimized_matmul_padding_a_only", "06_optimized_matmul_padding_a_only", never);
extern constinit const Family optimized_matmul_padding_b_only =
    family<Packs::never, Packs::always>("optimized_matmul_padding_b_only", "06_optimized_matmul_padding_b_only", never);
extern constinit const Family optimized_matmul_padding_ab =
    family<Packs::always, Packs::always>("optimized_matmul_padding_ab", "06_optimized_matmul_padding_ab", never);

extern constinit const Family quant_matmul =
    family<Packs::natural, Packs::natural>("quant_matmul", "12_quant_matmul", suits_integers);
extern constinit const Family weight_only_matmul =
    family<Packs::natural, Packs::natural>("weight_only_matmul", nullptr, suits_orientation);

extern constinit const Family general_matmul =
    family<Packs::natural, Packs::natural>("general_matmul", nullptr, suits_orientation);

}  // namespace tegula::TEGULA_ISA
