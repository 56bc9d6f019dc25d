#include "triton/terms.h"

#include <algorithm>
#include <bit>

#include "triton/source.h"

namespace tegula::triton {
namespace {

using Kind = Node::Kind;
using Wrapping = std::uint64_t;

bool are_known(Term a, Term b) { return a->kind == Kind::constant && b->kind == Kind::constant; }

Node binary(Kind kind, Term a, Term b, int bits) { return {kind, 0, a, b, nullptr, std::min(bits, 64)}; }

}  // namespace

Term Terms::intern(Node node) {
  return &nodes_.try_emplace({node.kind, node.number, node.left, node.right}, node).first->second;
}

Term Terms::constant(Index number) {
  const Wrapping size = number < 0 ? -static_cast<Wrapping>(number) : number;
  return intern(
      {Kind::constant, number, nullptr, nullptr, nullptr, size == 0 ? 0 : static_cast<int>(std::bit_width(size - 1))});
}

Term Terms::scalar(const Value* value) {
  if (value->comes_from("arith.constant")) return constant(parse_integer(value->producer->literal()));
  const int bits = value->type.element == Scalar::i1 ? 0 : 8 * static_cast<int>(bytes_of(value->type.element)) - 1;
  return intern({Kind::scalar, value->id, nullptr, nullptr, value, bits});
}

Term Terms::add(Term a, Term b) {
  if (are_known(a, b)) return constant(static_cast<Index>(static_cast<Wrapping>(a->number) + b->number));
  if (a->is(0) || b->is(0)) return a->is(0) ? b : a;
  return intern(binary(Kind::add, a, b, std::max(a->bits, b->bits) + 1));
}

Term Terms::multiply(Term a, Term b) {
  if (are_known(a, b)) return constant(static_cast<Index>(static_cast<Wrapping>(a->number) * b->number));
  if (a->is(0) || b->is(1)) return a;
  if (b->is(0) || a->is(1)) return b;
  return intern(binary(Kind::multiply, a, b, a->bits + b->bits));
}

Term Terms::quotient(Term a, Term b) { return b->is(1) ? a : intern(binary(Kind::quotient, a, b, a->bits)); }

Term Terms::min(Term a, Term b) {
  if (a == b || are_known(a, b)) return a->number < b->number ? a : b;
  return intern(binary(Kind::min, a, b, std::max(a->bits, b->bits)));
}

Term Terms::max(Term a, Term b) {
  if (a == b || are_known(a, b)) return a->number > b->number ? a : b;
  return intern(binary(Kind::max, a, b, std::max(a->bits, b->bits)));
}

Term Terms::at_most(Term a, Term b) {
  const auto highest = [](Term term) {
    return term->kind == Kind::constant ? term->number : term->bits < 63 ? Index{1} << term->bits : INT64_MAX;
  };
  const auto lowest = [&](Term term) {
    return term->kind == Kind::constant ? term->number : term->bits < 63 ? -highest(term) : INT64_MIN;
  };
  if (a == b || highest(a) <= lowest(b)) return constant(1);
  if (lowest(a) > highest(b)) return constant(0);
  return intern(binary(Kind::at_most, a, b, 0));
}

std::string TermPrinter::operator()(Term term) {
  if (term->kind == Kind::constant)
    return term->number == INT64_MIN ? "Index{INT64_MIN}" : cat("Index{", term->number, '}');
  if (term->kind == Kind::scalar) return scalars_(term->value);
  if (const auto found = known_.find(term); found != known_.end()) return found->second;
  const std::string a = (*this)(term->left), b = (*this)(term->right);
  const char* function = term->kind == Kind::quotient ? "quotient" : term->kind == Kind::min ? "smaller" : "larger";
  const char* sign = term->kind == Kind::add ? " + " : term->kind == Kind::at_most ? " <= " : " * ";
  const bool is_infix = term->kind == Kind::add || term->kind == Kind::multiply || term->kind == Kind::at_most;
  return known_[term] = declare_(is_infix ? cat(a, sign, b) : cat(function, '(', a, ", ", b, ')'));
}

}  // namespace tegula::triton
