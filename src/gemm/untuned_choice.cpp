// The first family that suits a problem is taken, with the block that it prefers. Searching the whole manifest would
// cost more than a small product does, so the instances for each combination of types and layouts are found once.

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "core/isa.h"
#include "gemm/manifest.h"

namespace tegula::gemm {
namespace {

// Instances that differ only in their block.
using Variants = std::vector<const Instance*>;

// All that Instance::takes looks at.
std::uint64_t signature_of(const Problem& problem) {
  std::uint64_t signature = 0;
  const auto append = [&](auto... fields) { ((signature = signature << 4 | static_cast<std::uint64_t>(fields)), ...); };
  append(active_isa(), problem.slicing, problem.a.dtype, problem.b.dtype, problem.c.dtype, layout_of(problem.a),
         layout_of_b(problem), layout_of(problem.c));
  return signature;
}

// Of a family's instances in one orientation, only those with the first operands and tile that are listed count.
std::vector<Variants> shortlist(const Problem& problem) {
  std::vector<Variants> list;
  for (const Instance& instance : manifest()) {
    if (!instance.takes(problem)) continue;
    const auto kin = std::ranges::find_if(list, [&](const Variants& variants) {
      return variants[0]->family == instance.family && variants[0]->is_transposed == instance.is_transposed;
    });
    if (kin == list.end()) {
      list.push_back({&instance});
    } else if (const Instance& first = *kin->front(); first.a == instance.a && first.b == instance.b &&
                                                      first.tile_rows == instance.tile_rows &&
                                                      first.tile_cols == instance.tile_cols) {
      kin->push_back(&instance);
    }
  }
  return list;
}

const Instance& preferred(const Variants& variants, const Problem& problem) {
  const Instance& first = *variants[0];
  if (variants.size() == 1 || first.family->preferred_block == nullptr) return first;
  const Extent wish = first.family->preferred_block(first, problem);
  const auto ratio = [](Index x, Index y) {
    return static_cast<float>(std::max(x, y)) / static_cast<float>(std::min(x, y));
  };
  const auto distance = [&](const Instance* each) {
    return ratio(each->block.m, wish.m) * ratio(each->block.n, wish.n) * ratio(each->block.k, wish.k);
  };
  return **std::min_element(variants.begin(), variants.end(),
                            [&](const Instance* a, const Instance* b) { return distance(a) < distance(b); });
}

}  // namespace

const Instance& untuned_choice(const Problem& problem) {
  thread_local std::unordered_map<std::uint64_t, std::vector<Variants>> shortlists;
  const std::uint64_t signature = signature_of(problem);
  auto known = shortlists.find(signature);
  if (known == shortlists.end()) known = shortlists.emplace(signature, shortlist(problem)).first;

  for (const Variants& variants : known->second) {
    const Family& family = *variants[0]->family;
    if (family.refusal(*variants[0], problem) != nullptr || !family.suits(*variants[0], problem)) continue;
    const Instance& choice = preferred(variants, problem);
    if (family.refusal(choice, problem) == nullptr) return choice;
  }
  return manifest().back();
}

}  // namespace tegula::gemm
