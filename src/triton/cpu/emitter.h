#pragma once

// Writes a kernel as C++. Scalars are variables. A kept tensor is a tile in memory, which a nest of loops fills by
// evaluating whatever is fused into it, a vector at a time.

#include <functional>

#include "triton/addresses.h"
#include "triton/arena.h"
#include "triton/cpu/compile.h"
#include "triton/cpu/expressions.h"
#include "triton/cpu/streams.h"
#include "triton/fusion.h"
#include "triton/source.h"

namespace tegula::triton::cpu {

// A variable or a plain expression. A width of 1 in a vector loop means that all lanes agree.
struct Lanes {
  std::string text;
  int width = 1;
};

// An index for each axis. One may be wider than 1, and then counts up from its text.
using Position = std::vector<Lanes>;

struct Tile {
  Scalar type;
  std::string data;
  std::vector<std::string> strides;  // in elements
  std::string lease{};               // if it may be in a tensor

  std::string address(const Position& position) const;
};

class Emitter {
 public:
  Emitter(const Op& kernel, const Options& options);
  Kernel run();

 private:
  using Exit = std::function<void(const Op& terminator)>;
  // What one loop body has computed so far.
  using Memo = std::map<std::string, Lanes>;
  using Values = std::vector<Value*>;
  // The tiles that a loop prefetches.
  struct Ahead {
    std::vector<Tile> tiles;
    bool only_waits;
  };

  // statements.cpp
  void emit(const Region& region, const Exit& exit);
  void emit(const Op& op);
  void emit_scalar(const Op& op);
  void emit_branch(const Op& op);
  void emit_if(const Op& op);
  void emit_call(const Op& op);
  void emit_for(const Op& op);
  void emit_while(const Op& op);
  // Gives a value a variable or a tile, for `assign` to write.
  void reserve(const Value* value, int last_use);
  void assign(const Values& to, const Values& from);
  void alias(const Value* value, const Value* same);
  std::string declare(const std::string& type, const std::string& name, const std::string& value, bool is_const = true);
  const std::string& scalar(const Value* value) const { return scalars_.at(value).text; }
  int add_site(const Op& op, std::string text = {});

  // loops.cpp
  // Its address is an expression. That of a new tile is a variable, which a loop need not load again.
  Tile place_tile(Scalar type, const Shape& shape, int last_use);
  Tile new_tile(Scalar type, const Shape& shape, int last_use = 0);
  // The tile that the value's own op must write.
  const Tile& home(const Value* value);
  int width_for(const Values& values, const Shape& shape) const;
  void for_each(const Shape& shape, int width, FunctionRef<void(const Position&)> body);
  Lanes evaluate(const Value* value, const Position& position, Memo& memo);
  Lanes compute(const Value* value, const Position& position, Memo& memo);
  Lanes apply(const Op& op, const std::vector<Lanes>& operands);
  Lanes read(const Tile& tile, const Position& position);
  void write(const Tile& tile, const Position& position, const Lanes& lanes);
  // A float is converted to the tile's type.
  void fill(const Tile& tile, Value* value, bool is_its_home = false, const Ahead& ahead = {});
  // The address of all its elements in row-major order, valid until the end of this op.
  std::string dense(Value* value);

  // memory.cpp
  void describe_access(const Op& op, Value* mask, Scalar type);
  Tile with_strides(Scalar type, const std::string& data, const Shape& shape, const std::string& strides,
                    bool has_dense_rows);
  bool is_row_stream(const Op& op) const;
  Ahead look_ahead(const Op& op);
  void prefetch(const Ahead& ahead, const Position& position);
  void emit_load(const Op& op);
  void emit_store(const Op& op);
  void emit_atomic(const Op& op);

  // collectives.cpp
  void define_body(const Op& op, int width);
  int width_of_body(const Op& op) const;
  void emit_reduce(const Op& op);
  void emit_scan(const Op& op);
  void emit_map(const Op& op);
  void emit_join(const Op& op);
  void emit_gather(const Op& op);
  void emit_histogram(const Op& op);
  void emit_print(const Op& op);
  void emit_assert(const Op& op);

  // products.cpp
  Tile matrices(Value* value, Scalar type);
  Tile unscaled(const Op& op, std::size_t side, Index depth);
  void emit_dot(const Op& op);

  const Op& kernel_;
  Options options_;
  Fusion fusion_;
  Addresses addresses_;
  Streams streams_;
  Source out_;
  // The gap keeps tiles, whose sizes are powers of two, from all starting in one set of the cache.
  Arena arena_{kCacheLine, kCacheLine};
  std::vector<Site> sites_;
  std::map<const Value*, Lanes> scalars_;
  std::map<const Value*, Tile> tiles_;
  std::map<const Block*, std::string> labels_;
  int now_ = 0;
  bool has_labels_ = false;  // in this region
};

Tile dense_tile(Scalar type, std::string data, const Shape& shape);
std::string widened(const Lanes& lanes, int width);

}  // namespace tegula::triton::cpu
