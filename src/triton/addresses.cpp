#include "triton/addresses.h"

#include <algorithm>
#include <utility>

#include "triton/ops.h"

namespace tegula::triton {
namespace {

// Bounds the depth of the terms.
constexpr int kLongestChain = 256;

bool is_uniform(const Affine& form) {
  return std::all_of(form.strides.begin(), form.strides.end(), [](Term stride) { return stride->is(0); });
}

// What each of the result's axes takes from the operand's, or else `absent`.
template <class T, class Absent>
std::vector<T> rearranged(const std::vector<T>& by_axis, const AxisMap& map, Absent absent) {
  std::vector<T> result;
  result.reserve(map.size());
  for (const auto& from : map) result.push_back(from ? by_axis.at(*from) : absent(result.size()));
  return result;
}

}  // namespace

Addresses::Addresses(const Op& kernel) {
  std::map<const Value*, int> chains;
  walk(kernel.regions.front(), [&](const Op& op) {
    if (op.results.size() != 1 || !op.result()->type.is_tensor() || is_float(op.result()->type.element)) return;
    int& chain = chains[op.result()];
    for (const Value* operand : op.operands) chain = std::max(chain, std::min(chains[operand] + 1, kLongestChain));
    if (chain == kLongestChain) return;
    if (op.result()->type.element == Scalar::i1) {
      if (const auto box = find_box(op); box && !box->holds->is(0)) boxes_.emplace(op.result(), *box);
    } else if (const auto form = find_affine(op); form && !form->holds->is(0)) {
      affines_.emplace(op.result(), *form);
    }
  });
}

const Affine* Addresses::affine(const Value* value) const {
  const auto found = affines_.find(value);
  return found == affines_.end() ? nullptr : &found->second;
}

const Box* Addresses::box(const Value* value) const {
  const auto found = boxes_.find(value);
  return found == boxes_.end() ? nullptr : &found->second;
}

Affine Addresses::uniform(Term value, const Shape& shape) {
  return {value, std::vector(shape.size(), terms_.constant(0)), terms_.constant(1)};
}

Affine Addresses::sum(Affine a, const Affine& b, Term factor) {
  a.base = terms_.add(a.base, terms_.multiply(b.base, factor));
  for (std::size_t axis = 0; axis < a.strides.size(); ++axis) {
    a.strides[axis] = terms_.add(a.strides[axis], terms_.multiply(b.strides.at(axis), factor));
  }
  a.holds = terms_.both(a.holds, b.holds);
  return a;
}

Addresses::Extremes Addresses::expect_exact(Affine& form, const Type& type, bool is_signed) {
  const auto expect_within = [&](Term lowest, Term highest, Index from, Index to) {
    form.holds = terms_.both(form.holds, terms_.both(terms_.at_most(terms_.constant(from), lowest),
                                                     terms_.at_most(highest, terms_.constant(to))));
  };
  // With these, no sum here or in a comparison can wrap.
  constexpr Index kLargestBase = Index{1} << 60, kLargestStride = Index{1} << 38;
  expect_within(form.base, form.base, -kLargestBase, kLargestBase);
  Extremes extremes{form.base, form.base};
  for (std::size_t axis = 0; axis < form.strides.size(); ++axis) {
    expect_within(form.strides[axis], form.strides[axis], -kLargestStride, kLargestStride);
    const Term reach = terms_.multiply(form.strides[axis], terms_.constant(type.shape.at(axis) - 1));
    extremes.lowest = terms_.add(extremes.lowest, terms_.min(reach, terms_.constant(0)));
    extremes.highest = terms_.add(extremes.highest, terms_.max(reach, terms_.constant(0)));
  }
  const Index highest = INT64_MAX >> (64 - 8 * bytes_of(type.element));
  expect_within(extremes.lowest, extremes.highest, is_signed ? -highest - 1 : 0, highest);
  return extremes;
}

std::optional<Affine> Addresses::find_affine(const Op& op) {
  const Shape& shape = op.result()->type.shape;
  if (op.name == "arith.constant") return uniform(terms_.constant(parse_integer(op.literal())), shape);
  if (op.name == "tt.splat") return uniform(terms_.scalar(op.operand(0)), shape);
  if (op.name == "tt.make_range") {
    Affine range = uniform(terms_.constant(op.integer("start")), shape);
    range.strides.front() = terms_.constant(shape.front() > 1);
    return range;
  }
  if (op.operands.empty() || affine(op.operand(0)) == nullptr) return {};

  Affine form = *affine(op.operand(0));
  if (const auto map = axis_map(op)) {
    form.strides = rearranged(form.strides, *map, [&](std::size_t /*axis*/) { return terms_.constant(0); });
    return form;
  }
  if (op.operand(0)->type.shape != shape) return {};
  if (op.name == "arith.extsi" || op.name == "arith.extui") {
    expect_exact(form, op.operand(0)->type, op.name == "arith.extsi");
    return form;
  }
  if (op.name == "arith.trunci" || op.name == "tt.bitcast" || op.name == "tt.int_to_ptr" ||
      op.name == "tt.ptr_to_int") {
    return form;
  }
  if (op.operands.size() != 2 || affine(op.operand(1)) == nullptr) return {};
  return find_arithmetic(op, form, *affine(op.operand(1)));
}

std::optional<Affine> Addresses::find_arithmetic(const Op& op, Affine a, Affine b) {
  const Type& type = op.result()->type;
  if (op.name == "arith.addi") return sum(a, b, terms_.constant(1));
  if (op.name == "arith.subi") return sum(a, b, terms_.constant(-1));
  if (op.name == "tt.addptr") {
    if (op.operand(1)->type.element != Scalar::i64) expect_exact(b, op.operand(1)->type, true);
    return sum(a, b, terms_.constant(bytes_of(type.pointee)));
  }

  if (op.name == "arith.muli" && !is_uniform(b)) std::swap(a, b);
  if (!is_uniform(b)) return {};
  Affine result = uniform(terms_.constant(0), type.shape);
  if (op.name == "arith.shli" && b.base->kind == Node::Kind::constant && b.base->number >= 0 && b.base->number < 62) {
    b.base = terms_.constant(Index{1} << b.base->number);
  } else if (op.name != "arith.muli") {
    const bool divides = op.name == "arith.divsi" || op.name == "arith.divui";
    if (!divides && op.name != "arith.remsi" && op.name != "arith.remui") return {};
    // Within one period the quotient is one number.
    const auto [lowest, highest] = expect_exact(a, type, false);
    expect_exact(b, type, false);
    const Term period = terms_.quotient(lowest, b.base);
    const Term is_in_one = terms_.at_most(terms_.quotient(highest, b.base), period);
    result.base = divides ? period : terms_.multiply(terms_.multiply(period, b.base), terms_.constant(-1));
    result.holds = terms_.both(terms_.both(b.holds, is_in_one), terms_.at_most(terms_.constant(1), b.base));
    return sum(result, a, terms_.constant(divides ? 0 : 1));
  }
  result.holds = b.holds;
  return sum(result, a, b.base);
}

Box Addresses::whole(const Shape& shape, Term is_any) {
  Box box{{}, is_any, terms_.constant(1)};
  for (const Index size : shape) box.ranges.push_back({terms_.constant(0), terms_.constant(size)});
  return box;
}

std::optional<Box> Addresses::find_box(const Op& op) {
  const Shape& shape = op.result()->type.shape;
  if (op.name == "arith.constant") return whole(shape, terms_.constant(parse_integer(op.literal()) != 0));
  if (op.name == "tt.splat") return whole(shape, terms_.multiply(terms_.scalar(op.operand(0)), terms_.constant(-1)));
  if (op.name == "arith.cmpi") return compare(op);
  if (op.operands.empty() || box(op.operand(0)) == nullptr) return {};

  Box result = *box(op.operand(0));
  if (const auto map = axis_map(op)) {
    result.ranges = rearranged(result.ranges, *map, [&](std::size_t axis) {
      return Box::Bounds{terms_.constant(0), terms_.constant(shape[axis])};
    });
    return result;
  }
  const Box* other = op.name == "arith.andi" ? box(op.operand(1)) : nullptr;
  if (other == nullptr) return {};
  for (std::size_t axis = 0; axis < result.ranges.size(); ++axis) {
    auto& [begin, end] = result.ranges[axis];
    begin = terms_.max(begin, other->ranges.at(axis).begin);
    end = terms_.min(end, other->ranges.at(axis).end);
  }
  return Box{result.ranges, terms_.both(result.is_any, other->is_any), terms_.both(result.holds, other->holds)};
}

std::optional<Box> Addresses::compare(const Op& op) {
  // In MLIR's order: eq, ne, and then lt, le, gt and ge, with a sign and without.
  const Index predicate = op.integer("predicate");
  if (affine(op.operand(0)) == nullptr || affine(op.operand(1)) == nullptr || predicate < 2) return {};
  const Type& type = op.operand(0)->type;
  Affine lesser = *affine(op.operand(0)), greater = *affine(op.operand(1));
  if ((predicate - 2) % 4 >= 2) std::swap(lesser, greater);
  expect_exact(lesser, type, predicate < 6);
  expect_exact(greater, type, predicate < 6);

  // It is true where slack + i stride >= 0.
  const Affine gap = sum(greater, lesser, terms_.constant(-1));
  const Term slack = terms_.add(gap.base, terms_.constant(predicate % 2 - 1));
  Box box = whole(type.shape, is_uniform(gap) ? terms_.at_most(terms_.constant(0), slack) : terms_.constant(1));
  box.holds = gap.holds;
  bool has_axis = false;
  for (std::size_t axis = 0; axis < gap.strides.size(); ++axis) {
    const Term stride = gap.strides[axis];
    if (stride->is(0)) continue;
    if (std::exchange(has_axis, true)) return {};
    if (stride->kind == Node::Kind::constant && stride->number > 0) {
      box.ranges[axis].begin = terms_.multiply(terms_.quotient(slack, stride), terms_.constant(-1));
    } else {
      const Term fall = terms_.multiply(stride, terms_.constant(-1));
      box.ranges[axis].end = terms_.add(terms_.quotient(slack, fall), terms_.constant(1));
      box.holds = terms_.both(box.holds, terms_.at_most(terms_.constant(1), fall));
    }
  }
  return box;
}

}  // namespace tegula::triton
