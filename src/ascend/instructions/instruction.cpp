#include "ascend/instructions/instruction.h"

#include <utility>

#include "ascend/traps.h"

namespace tegula::ascend {
namespace {

// A step takes about as long as this many branches.
constexpr int kTicksOfAStep = 32;
constexpr Index kFractalBytes = 512;

Core& running_core(const char* name, const Frame* frame) {
  Core* core = Core::with_stack_at(frame);
  if (core == nullptr) {
    stop_program(Kind::trap, frame,
                 text(name, " runs outside a launch. Start a kernel with <<<blocks, nullptr, stream>>>."));
  }
  return *core;
}

}  // namespace

std::uint64_t tile_pointer_base() {
  return running_core("A tile's code", TEGULA_THIS_FRAME).buffers().start_of(Space::ub);
}

Instruction::Instruction(const char* name, Pipe pipe, const Frame* frame)
    : name_(name), pipe_(pipe), core_(running_core(name, frame)), site_(core_.enter(name, frame)) {}

bool Instruction::can_use(Pipe pipe) {
  if (has_pipe(core_.id().seat, pipe)) return true;
  error(Kind::flag, "uses PIPE_", name_of(pipe), ", which a ", core_.id().seat == kCubeSeat ? "cube" : "vector",
        " core lacks");
  return false;
}

Index Instruction::start_of(const TileOperand& tile) {
  if (tile.address != kUnassigned) return std::clamp(tile.address, -kFarthest, kFarthest);
  error(Kind::uninitialized, "uses a tile that has no address from TASSIGN");
  return 0;
}

View Instruction::view(const TileOperand& given) {
  TileOperand tile = given;
  tile.address = start_of(given);
  const bool is_in_l0 = tile.space == Space::l0a || tile.space == Space::l0b || tile.space == Space::l0c;
  const Index unit = tile.address % kBlockBytes == 0 && is_in_l0 ? kFractalBytes : kBlockBytes;
  if (tile.address % unit != 0) {
    report(Kind::alignment, unit == kBlockBytes ? Severity::error : Severity::warning, "uses a tile at byte ",
           tile.address, " of ", name_of(tile.space), ", which is no multiple of ", unit);
  }
  tile.valid_rows = std::clamp<Index>(given.valid_rows, 0, tile.rows);
  tile.valid_cols = std::clamp<Index>(given.valid_cols, 0, tile.cols);
  if (tile.valid_rows != given.valid_rows || tile.valid_cols != given.valid_cols) {
    error(Kind::overflow, "uses a tile of ", tile.rows, " x ", tile.cols, " whose valid region is ", given.valid_rows,
          " x ", given.valid_cols);
  }
  return view_of(tile, core_.machine().chip);
}

View Instruction::view(const Operand& operand, const View& shape) {
  if (operand.tile != nullptr) return view(*operand.tile, shape);
  return View::constant(shape.type, operand.scalar, shape.rows.size, shape.cols.size);
}

View Instruction::flat(const TileOperand& tile) {
  return View::dense(tile.space, tile.type, view(tile).address, 1, Index{tile.rows} * tile.cols);
}

void Instruction::run(const Step& step, bool has_inner_barrier) {
  const auto sources = step.sources();
  if (!can_use(pipe_) || step.to.is_empty() ||
      std::any_of(sources.begin(), sources.end(), std::mem_fn(&View::is_empty)))
    return;
  const bool is_first = !std::exchange(has_run_, true);
  core_.machine().instructions[number_of(pipe_)] += is_first;
  core_.issue(pipe_, Work{step, is_first, has_inner_barrier}, site_);
  if (core_.spend(kTicksOfAStep)) core_.end_turn(site_);
}

void Instruction::clobber(const TileOperand* scratch, Index bytes, const View& result) {
  if (scratch == nullptr || is_a5() || result.is_empty()) return;
  const Range all = flat(*scratch).bounds();
  const View lost = View::dense(scratch->space, Type::u8, all.begin, 1, std::min(bytes, all.size()));
  if (!lost.is_empty() && !overlap(lost.bounds(), result.bounds())) run({Step::Kind::clobber, Op::copy, lost, {}});
}

}  // namespace tegula::ascend
