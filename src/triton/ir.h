#pragma once

// TTIR in memory. It is as generic as the text: an op is a name, and an attribute is its own source.

#include <deque>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "triton/runtime/abi.h"

namespace tegula::triton {

using Shape = std::vector<Index>;

const char* name_of(Scalar type);
Index count_of(const Shape& shape);

struct Type {
  Scalar element = Scalar::i32;
  Scalar pointee = Scalar::i8;
  Shape shape{};  // empty for a scalar

  bool is_tensor() const { return !shape.empty(); }
  Type scalar() const { return {element, pointee}; }
};

struct Op;

struct Value {
  int id;
  Type type;
  Op* producer = nullptr;  // null for a block's argument

  bool comes_from(std::string_view name) const;
};

struct Block {
  std::vector<Value*> arguments;
  std::vector<Op*> ops;

  const Op& terminator() const { return *ops.at(ops.size() - 1); }
};

using Region = std::vector<Block*>;

// Text that is not TTIR, or an op that cannot be compiled.
class CompileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Its accessors throw where the op lacks what they ask for.
struct Op {
  std::string name;
  std::vector<Value*> operands{}, results{};
  std::vector<Region> regions{};
  std::vector<Block*> successors{};
  std::map<std::string, std::string, std::less<>> attributes{};
  std::string location{};  // FILE:LINE in the kernel's Python, or empty

  Value* operand(std::size_t index) const;
  Value* optional_operand(std::size_t index) const { return index < operands.size() ? operands[index] : nullptr; }
  Value* result(std::size_t index = 0) const;
  Block& body(std::size_t region = 0) const;

  bool has(std::string_view attribute) const;  // and it is not `false`
  const std::string& source_of(std::string_view attribute) const;
  Index integer(std::string_view attribute) const;
  std::vector<Index> integers(std::string_view attribute) const;
  std::string text(std::string_view attribute) const;
  // The operands in one of the groups that `operandSegmentSizes` counts.
  std::vector<Value*> segment(std::size_t index) const;
  // The one number of an arith.constant, as it is written.
  std::string_view literal() const;

  [[noreturn]] void refuse(std::string_view why) const;
};

// The text of a string literal, which starts at its opening quote.
std::string unquoted(std::string_view literal);
Index parse_integer(std::string_view text);

// Each op before those in its regions.
void walk(const Region& region, FunctionRef<void(Op&)> visit);
// Each op after those in its regions. `replace` appends to `ops` whatever takes its place, which may include itself.
void replace_each(const Region& region, FunctionRef<void(Op* op, std::vector<Op*>& ops)> replace);
// Of two ops with one result each. Whatever used one op's result then uses the other's.
void swap_results(Op& a, Op& b);

// Owns everything, so that the rest can be plain pointers.
class Module {
 public:
  static constexpr std::size_t kMostOps = 200'000;

  Module() = default;
  Module(Module&&) = default;  // NOLINT(performance-noexcept-move-constructor): moving a deque allocates

  Value* new_value(Type type, Op* producer = nullptr);
  Block* new_block() { return &blocks_.emplace_back(); }
  Op* new_op(Op op);
  // With one result.
  Op* new_op(std::string name, std::vector<Value*> operands, Type result, const Op& near);

  std::vector<Op*> functions;
  // The public one.
  Op& kernel() const;

 private:
  std::deque<Value> values_;
  std::deque<Block> blocks_;
  std::deque<Op> ops_;
};

}  // namespace tegula::triton
