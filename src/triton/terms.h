#pragma once

// Expressions in a kernel's scalars, which the analyses build and the emitters print. They are of 64-bit integers that
// wrap, and what is known at compile time is folded. Equal terms are the same object.

#include <functional>
#include <map>
#include <tuple>

#include "triton/ir.h"

namespace tegula::triton {

struct Node {
  enum class Kind : std::uint8_t {
    constant,
    scalar,  // with its sign extended; true is -1
    add,
    multiply,
    quotient,  // rounded down, and 0 unless the divisor is positive
    min,
    max,
    at_most,  // 1 or 0
  };

  Kind kind;
  Index number;  // a constant's value, or a scalar's id
  const Node* left;
  const Node* right;
  const Value* value;
  int bits;  // its magnitude is at most 2 to this power. From 63 on it may have wrapped.

  bool is(Index constant) const { return kind == Kind::constant && number == constant; }
};

using Term = const Node*;

class Terms {
 public:
  Term constant(Index number);
  Term scalar(const Value* value);
  Term add(Term a, Term b);
  Term multiply(Term a, Term b);
  Term quotient(Term a, Term b);
  Term min(Term a, Term b);
  Term max(Term a, Term b);
  Term at_most(Term a, Term b);
  // Of truth values.
  Term both(Term a, Term b) { return a == b ? a : multiply(a, b); }

 private:
  Term intern(Node node);

  std::map<std::tuple<Node::Kind, Index, Term, Term>, Node> nodes_;
};

// Writes terms as C++, and each shared part once. The target supplies `quotient`, `smaller` and `larger`.
class TermPrinter {
 public:
  using Scalars = std::function<std::string(const Value*)>;
  // Makes a variable of an expression, and returns its name.
  using Declare = std::function<std::string(const std::string&)>;

  TermPrinter(Scalars scalars, Declare declare) : scalars_(std::move(scalars)), declare_(std::move(declare)) {}
  std::string operator()(Term term);

 private:
  Scalars scalars_;
  Declare declare_;
  std::map<Term, std::string> known_;
};

}  // namespace tegula::triton
