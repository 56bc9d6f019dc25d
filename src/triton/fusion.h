#pragma once

// Decides which tensors are kept in memory, and for how long. The others are computed inside the loops that use them:
// views, tensors of indices and masks, and elementwise results that are read just once.

#include <unordered_map>

#include "triton/ir.h"

namespace tegula::triton {

class Fusion {
 public:
  // Unless it `fuses`, it keeps every tensor but the views.
  Fusion(const Op& kernel, bool fuses);

  // False if nothing depends on it.
  bool is_needed(const Op& op) const { return places_.at(&op).is_needed; }
  bool is_fused(const Value* value) const { return facts(value).is_fused; }
  // Whether it is integers or truth values that follow from scalars and ranges alone.
  bool is_index(const Value* value) const { return facts(value).is_index; }
  const std::vector<const Op*>& users(const Value* value) const { return facts(value).users; }
  // The kept tensors that computing this one reads.
  std::vector<const Value*> sources(const Value* value) const;

  // Ops are numbered in the order of the text. An op with regions also has a number after all that they hold.
  int start(const Op& op) const { return places_.at(&op).start; }
  int end(const Op& op) const { return places_.at(&op).end; }
  int last() const { return next_; }
  int last_use(const Value* value) const { return facts(value).last_use; }

  // Whether a load's result is last read before the next write to memory, or by that write if it is a store.
  bool can_stay_in_place(const Op& load) const;

 private:
  struct Place {
    int start = 0, end = 0;
    const Op* parent = nullptr;
    const Block* block = nullptr;
    bool is_needed = false;
  };
  struct Facts {
    std::vector<const Op*> users;
    int defined = 0, last_use = 0;
    int depth = 0;  // of the chain of fused ops that ends in it
    bool is_read_once = false, is_index = false, is_fused = false;
  };

  const Facts& facts(const Value* value) const { return values_.at(value); }
  void number(const Region& region, const Op* parent);
  void find_users(const Op& op);
  void decide(const Op& op, bool fuses);
  void extend_lives(const Op& op);

  std::vector<const Op*> ops_;
  std::vector<const Op*> writes_;
  std::unordered_map<const Op*, Place> places_;
  std::unordered_map<const Value*, Facts> values_;
  int next_ = 0;
};

}  // namespace tegula::triton
