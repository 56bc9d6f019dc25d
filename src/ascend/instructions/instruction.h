#pragma once

#include "ascend/machine/core.h"
#include "core/api.h"

namespace tegula::ascend {

// One call of an instruction, which it checks and turns into commands for the running core.
class Instruction {
 public:
  // Make it in the function that the kernel has called.
  TEGULA_INLINE Instruction(const char* name, Pipe pipe) : Instruction(name, pipe, TEGULA_THIS_FRAME) {}
  ~Instruction() { core_.leave(); }
  Instruction(const Instruction&) = delete;
  Instruction& operator=(const Instruction&) = delete;

  Core& core() const { return core_; }
  SiteId site() const { return site_; }
  bool is_a5() const { return core_.machine().chip.is_a5; }
  // Reports it if the core has no such pipe.
  bool can_use(Pipe pipe);

  // The tile's valid region.
  View view(const TileOperand& given);
  // The same place and layout, with the sizes of another view.
  View view(const TileOperand& tile, const View& shape) {
    return view(tile).window(0, 0, shape.rows.size, shape.cols.size);
  }
  View view(const Operand& operand, const View& shape);
  // All of a tile as one row, in the order in which it lies.
  View flat(const TileOperand& tile);
  // For a scalar access, which needs no alignment.
  Index start_of(const TileOperand& tile);

  void run(const Step& step, bool has_inner_barrier = false);
  // On A2/A3, loses the first bytes of a scratch tile, unless the result lies there.
  void clobber(const TileOperand* scratch, Index bytes, const View& result);

  template <class... Parts>
  void report(Kind kind, Severity severity, const Parts&... parts) {
    core_.machine().findings.add(kind, severity, site_, 0, [&] { return text(name_, ' ', parts..., '.'); });
  }
  template <class... Parts>
  void error(Kind kind, const Parts&... parts) {
    report(kind, Severity::error, parts...);
  }

 private:
  Instruction(const char* name, Pipe pipe, const Frame* frame);

  const char* name_;
  Pipe pipe_;
  Core& core_;
  SiteId site_;
  bool has_run_ = false;
};

// Beyond this, an address or a stride is nonsense, and sums of them could wrap around into range.
inline constexpr Index kFarthest = Index{1} << 38;

}  // namespace tegula::ascend
