#include "triton/ir.h"

#include <array>
#include <charconv>
#include <numeric>

namespace tegula::triton {

const char* name_of(Scalar type) {
  static constexpr std::array kNames = {"i1",     "i8",  "i16",  "i32", "i64", "f8e4m3",
                                        "f8e5m2", "f16", "bf16", "f32", "f64", "pointer"};
  return kNames.at(static_cast<std::size_t>(type));
}

Index count_of(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies()); }

bool Value::comes_from(std::string_view name) const { return producer != nullptr && producer->name == name; }

void Op::refuse(std::string_view why) const {
  std::string message = (location.empty() ? "" : location + ": ") + name + ' ' + std::string(why);
  std::erase(message, '\0');  // which would end it
  throw CompileError(message);
}

Value* Op::operand(std::size_t index) const {
  if (index >= operands.size()) refuse("has too few operands");
  return operands[index];
}

Value* Op::result(std::size_t index) const {
  if (index >= results.size()) refuse("has too few results");
  return results[index];
}

Block& Op::body(std::size_t region) const {
  if (region >= regions.size() || regions[region].empty()) refuse("lacks a region");
  return *regions[region].front();
}

bool Op::has(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  return found != attributes.end() && found->second != "false";
}

const std::string& Op::source_of(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) refuse("lacks the attribute " + std::string(attribute));
  return found->second;
}

Index parse_integer(std::string_view text) {
  if (text.starts_with("true") || text.starts_with("false")) return text.starts_with("true") ? -1 : 0;
  const bool is_negative = text.starts_with('-'), is_hex = text.starts_with("0x");
  std::uint64_t size = 0;
  const char* digits = text.data() + (is_hex ? 2 : is_negative ? 1 : 0);
  if (std::from_chars(digits, text.data() + text.size(), size, is_hex ? 16 : 10).ec != std::errc{}) {
    throw CompileError("expected an integer, got '" + std::string(text.substr(0, 40)) + '\'');
  }
  return static_cast<Index>(is_negative ? -size : size);
}

Index Op::integer(std::string_view attribute) const { return parse_integer(source_of(attribute)); }

std::vector<Index> Op::integers(std::string_view attribute) const {
  const std::string_view source = source_of(attribute);
  std::vector<Index> all;
  for (auto at = source.find(": "); at != std::string_view::npos; at = source.find(", ", at + 1)) {
    all.push_back(parse_integer(source.substr(at + 2)));
  }
  return all;
}

std::string unquoted(std::string_view literal) {
  std::string text;
  for (std::size_t at = 1; at < literal.size() && literal[at] != '"'; ++at) {
    if (literal[at] != '\\' || at + 2 >= literal.size()) {
      text += literal[at];
    } else if (unsigned code = 0; std::from_chars(&literal[at + 1], &literal[at + 1] + 2, code, 16).ec == std::errc{}) {
      text += static_cast<char>(code), at += 2;
    } else {
      ++at;
      text += literal[at] == 'n' ? '\n' : literal[at] == 't' ? '\t' : literal[at];
    }
  }
  return text;
}

std::string Op::text(std::string_view attribute) const {
  std::string_view source = source_of(attribute);
  if (source.starts_with('@')) source.remove_prefix(1);
  return source.starts_with('"') ? unquoted(source) : std::string(source);
}

std::vector<Value*> Op::segment(std::size_t index) const {
  const std::vector<Index> sizes = integers("operandSegmentSizes");
  std::vector<Value*> group;
  for (std::size_t each = 0, next = 0; each <= index && each < sizes.size(); ++each) {
    group.clear();
    for (Index taken = 0; taken < sizes[each]; ++taken) group.push_back(operand(next++));
  }
  if (index >= sizes.size()) refuse("has too few groups of operands");
  return group;
}

std::string_view Op::literal() const {
  std::string_view source = source_of("value");
  if (source.starts_with("dense<")) source.remove_prefix(6);
  if (source.starts_with('[') || source.starts_with('"')) refuse("is not supported with elements that differ");
  return source.substr(0, source.find_first_of("> "));
}

void walk(const Region& region, FunctionRef<void(Op&)> visit) {
  for (const Block* block : region) {
    for (Op* op : block->ops) {
      visit(*op);
      for (const Region& inner : op->regions) walk(inner, visit);
    }
  }
}

void replace_each(const Region& region, FunctionRef<void(Op*, std::vector<Op*>&)> replace) {
  for (Block* block : region) {
    std::vector<Op*> ops;
    for (Op* op : block->ops) {
      for (const Region& inner : op->regions) replace_each(inner, replace);
      replace(op, ops);
    }
    block->ops = std::move(ops);
  }
}

void swap_results(Op& a, Op& b) {
  std::swap(a.results, b.results);
  std::swap(a.result()->producer, b.result()->producer);
}

Value* Module::new_value(Type type, Op* producer) {
  return &values_.emplace_back(Value{static_cast<int>(values_.size()), std::move(type), producer});
}

Op* Module::new_op(Op op) {
  if (ops_.size() == kMostOps) throw CompileError("the kernel has more than " + std::to_string(kMostOps) + " ops");
  return &ops_.emplace_back(std::move(op));
}

Op* Module::new_op(std::string name, std::vector<Value*> operands, Type result, const Op& near) {
  Op* op = new_op({.name = std::move(name), .operands = std::move(operands), .location = near.location});
  op->results = {new_value(std::move(result), op)};
  return op;
}

Op& Module::kernel() const {
  for (Op* function : functions) {
    if (!function->has("sym_visibility") || function->text("sym_visibility") == "public") return *function;
  }
  throw CompileError("the module has no public function");
}

}  // namespace tegula::triton
