#pragma once

// Writes one program of a kernel as C++ over src/npu/triton. A tensor is a tile in UB: rows of its last long axis. Ops
// are instructions of the vector pipe where there are such, and otherwise loops of the scalar pipe over single lanes.

#include <functional>
#include <memory>
#include <set>

#include "triton/addresses.h"
#include "triton/arena.h"
#include "triton/fusion.h"
#include "triton/source.h"

namespace tegula::triton::ascend {

// Of each side of a tile that the vector pipe transposes.
inline constexpr Index kShortestTranspose = 16;

struct Emitted {
  std::string body;                   // with its braces
  std::vector<std::string> products;  // the template arguments of each
  Index end_of_tiles = 0, largest_transfer = 0, workspace_bytes = 0;
};

struct Layout {
  explicit Layout(const Type& type);

  // The axes above size 1.
  std::vector<std::size_t> axes;
  Index rows = 1, cols = 1;
  const char* element;

  Index bytes() const;
  std::string type() const;
};

class Emitter {
 public:
  explicit Emitter(const Op& kernel);
  Emitted run();

 private:
  struct Buffer {
    std::string name, type;
    Index offset;
    bool is_temporary;
  };
  // A temporary's place is free again when the last of these goes.
  using Tile = std::shared_ptr<const Buffer>;
  using Values = std::vector<Value*>;
  using Position = std::vector<std::string>;

  // How a value's tile follows from that of the value which its chain of views starts at.
  struct View {
    enum class Kind : std::uint8_t { same, uniform, each_row, each_col, transposed, other };
    Kind kind;
    const Value* source;
  };

  // What one loop over lanes reads, and has computed.
  struct Lanes {
    std::map<const Value*, Tile> tiles;
    std::map<std::string, std::string> known;
  };

  // statements.cpp
  void emit_until_return(const Block* block, int depth);
  void emit(const Block& block);
  void emit(const Op& op);
  void emit_scalar(const Op& op);
  void emit_if(const Op& op);
  void emit_for(const Op& op);
  void emit_while(const Op& op);
  void reserve(const Value* value, int last_use = 0);
  void alias(const Value* value, const Value* same);
  void assign(const Values& to, const Values& from);
  std::string declare(std::string_view type, const std::string& value, bool is_const = true);
  const std::string& scalar(const Value* value) const { return scalars_.at(value); }

  // tiles.cpp
  Tile temporary(const Type& type);
  Tile room(const char* type, Index bytes);
  Tile spare(const Type& type) { return room("Spare", Layout(type).bytes()); }
  Tile mask_room(const Type& type);
  Tile target(const Type& type, const Tile& into, std::initializer_list<const Tile*> operands);
  Tile copied(Tile tile, const Tile& into);

  // vectors.cpp
  View view_of(const Value* value) const;
  std::string uniform(const Value* source);
  bool has_instructions(const Value* value) const;
  Tile tile_of(const Value* value);
  // In `into`, or if that is null wherever it likes.
  Tile compute(const Value* value, const Tile& into);
  Tile compute_view(const Value* value, const Tile& into);
  Tile compute_binary(const Op& op, const char* instruction, const Tile& into);
  Tile compute_comparison(const Op& op, const Tile& into);
  Tile compute_other(const Op& op, const Tile& into);
  void call_function(const Op& op, const Type& type, const Tile& to, const Tile& x);
  bool reduce_on_vectors(const Op& op);

  // lanes.cpp
  void gather_tiles(const Value* value, Lanes& lanes, bool is_root);
  void for_each_lane(const Shape& shape, FunctionRef<void(const Position&)> body);
  std::string lane(const Value* value, const Position& position, Lanes& lanes);
  std::string compute_lane(const Value* value, const Position& position, Lanes& lanes);
  std::string apply(const Op& op, const std::vector<std::string>& operands);
  void set_lane(const Tile& tile, const Type& type, const Position& position, const std::string& value);
  Tile compute_by_lanes(const Value* value, const Tile& into);
  void emit_reduce_or_scan(const Op& op);

  // memory.cpp
  std::optional<std::string> declare_window(const Op& op, const Value* mask, bool is_transposed);
  const Value* before_rounding(const Value* value) const;
  void emit_load(const Op& op);
  void emit_store(const Op& op);
  void emit_dot(const Op& op);

  const Op& kernel_;
  Fusion fusion_;
  Addresses addresses_;
  Source out_;
  Arena arena_{32, 0};
  Emitted emitted_;
  std::map<const Value*, std::string> scalars_;
  std::map<const Value*, Tile> tiles_;
  std::string place_;  // the source line that the last comment named
  int now_ = 0, stores_ = 0;
  bool is_in_reduction_ = false;
};

}  // namespace tegula::triton::ascend
