#pragma once

// Finds the tensors of pointers and integers that are a base and a stride for each axis, and the masks that are a range
// for each axis. What cannot be proved, such as that no i32 wraps or that a tile does not straddle a modulus, becomes a
// condition to test once for each tile. Where that fails, the lanes have to be computed one by one.

#include <optional>

#include "triton/terms.h"

namespace tegula::triton {

// Element (i, j, ...) is base + i strides[0] + j strides[1] + ..., modulo its type's range. Pointers count bytes.
struct Affine {
  Term base;
  std::vector<Term> strides;
  Term holds;
};

// The true elements are those within every range, if `is_any`. A range may reach beyond its axis.
struct Box {
  struct Bounds {
    Term begin, end;
  };
  std::vector<Bounds> ranges;
  Term is_any;
  Term holds;
};

class Addresses {
 public:
  explicit Addresses(const Op& kernel);

  // Null if there is no such form.
  const Affine* affine(const Value* value) const;
  const Box* box(const Value* value) const;
  Terms& terms() { return terms_; }

 private:
  struct Extremes {
    Term lowest, highest;
  };

  std::optional<Affine> find_affine(const Op& op);
  std::optional<Affine> find_arithmetic(const Op& op, Affine a, Affine b);
  std::optional<Box> find_box(const Op& op);
  std::optional<Box> compare(const Op& op);

  Affine uniform(Term value, const Shape& shape);
  Affine sum(Affine a, const Affine& b, Term factor);
  // Adds the condition that the elements are just what the form says, as signed or as unsigned numbers.
  Extremes expect_exact(Affine& form, const Type& type, bool is_signed);
  Box whole(const Shape& shape, Term is_any);

  Terms terms_;
  std::map<const Value*, Affine> affines_;
  std::map<const Value*, Box> boxes_;
};

}  // namespace tegula::triton
