// How a tile lies in UB, and where a temporary one goes.

#include <algorithm>

#include "triton/ascend/emitter.h"

namespace tegula::triton::ascend {

Layout::Layout(const Type& type)
    : element(is_float(type.element) || type.element == Scalar::i1 ? "f32"
              : bytes_of(type.element) == 8                        ? "i64"
                                                                   : "i32") {
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] > 1) axes.push_back(axis), cols = type.shape[axis];
  }
  rows = count_of(type.shape) / cols;
}

Index Layout::bytes() const { return rows * std::max<Index>(cols, 8) * (std::string_view(element) == "i64" ? 8 : 4); }

std::string Layout::type() const { return cat("Tile<", element, ", ", rows, ", ", cols, '>'); }

Emitter::Tile Emitter::room(const char* type, Index bytes) {
  const Index offset = arena_.take(bytes, now_, fusion_.last());
  const auto release = [this](const Buffer* buffer) {
    arena_.release(buffer->offset);
    delete buffer;
  };
  Tile tile(new Buffer{out_.fresh("t"), type, offset, true}, release);
  out_.line("constexpr ", type, ' ', tile->name, '{', offset, "};");
  return tile;
}

Emitter::Tile Emitter::temporary(const Type& type) { return room(Layout(type).type().c_str(), Layout(type).bytes()); }

Emitter::Tile Emitter::mask_room(const Type& type) {
  const Layout layout(type);
  return room("MaskRoom", 64 + layout.rows * ceil_div(layout.cols, 256) * 32);
}

// An operand's temporary is overwritten, if nothing else holds it.
Emitter::Tile Emitter::target(const Type& type, const Tile& into, std::initializer_list<const Tile*> operands) {
  if (into) return into;
  for (const Tile* operand : operands) {
    if (*operand && (*operand)->is_temporary && operand->use_count() == 1 && (*operand)->type == Layout(type).type())
      return *operand;
  }
  return temporary(type);
}

Emitter::Tile Emitter::copied(Tile tile, const Tile& into) {
  if (!into || into == tile) return tile;
  out_.line("copy(", into->name, ", ", tile->name, ");");
  return into;
}

}  // namespace tegula::triton::ascend
