#pragma once

// The instances that `tegula gemm tune` has found fastest. Python reads them from the tuning file; see docs/tuning.md.

#include <compare>
#include <span>

#include "core/api.h"
#include "core/isa.h"
#include "gemm/manifest.h"
#include "gemm/problem.h"

namespace tegula::gemm {

// Problems with equal keys share a winner.
struct TuningKey {
  Index form;  // the operands' types and layouts, and the slicing
  Index n;
  // The one of these two that counts tokens is a bucket: k if the problem is sliced along it, and otherwise m.
  Index k;
  Index m;
  Index count;  // a bucket of the batch items or groups
  Index threads;

  auto operator<=>(const TuningKey&) const = default;
};

// It reads none of the problem's data.
TEGULA_API TuningKey tuning_key(const Problem& problem, int threads);

struct Winner {
  Isa isa;
  TuningKey key;
  const Instance* instance;  // from that set's manifest
};

// Replaces every winner, even while other threads multiply. Of several for one key, the last counts.
TEGULA_API void set_winners(std::span<const Winner> winners);

// The winner for the active instruction set and the caller's threads, if there is one and it can compute the problem.
const Instance* tuned_choice(const Problem& problem);

}  // namespace tegula::gemm
