#include "ascend/machine/scheduler.h"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <list>

#include "ascend/check/debugger.h"
#include "ascend/machine/core.h"
#include "ascend/machine/faults.h"

namespace tegula::ascend {
namespace {

struct Block {
  Block(Machine& machine, const Programs& programs, std::uint32_t index) : index(index) {
    const int first = machine.kind == KernelKind::vector ? 1 : kCubeSeat;
    for (int seat = first; seat < (machine.kind == KernelKind::mixed ? kSeats : first + 1); ++seat) {
      cores.emplace_back(machine, buffers, CoreId{index, seat}, seat == kCubeSeat ? programs.cube : programs.vector);
    }
  }

  std::uint32_t index;
  BlockBuffers buffers;
  std::list<Core> cores;
};

class Scheduler {
 public:
  Scheduler(Machine& machine, const Programs& programs) : machine_(machine), programs_(programs) {}

  // A round starts at most one block, so blocks that never wait share one set of warm buffers.
  void run(std::chrono::steady_clock::time_point start, double timeout) {
    for (Index started = 0; !machine_.is_stopped && (started < machine_.blocks || !blocks_.empty());) {
      bool has_moved = started < machine_.blocks && std::ssize(blocks_) < machine_.blocks_at_once();
      if (has_moved) blocks_.emplace_back(machine_, programs_, started++);
      for_each_core([&](Core& core) {
        if (machine_.is_stopped) return;
        has_moved |= core.advance();
        if (FaultGuard::was_interrupted()) machine_.fail(Kind::trap, 0, "The launch was interrupted.");
        if (std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > timeout)
          time_out(timeout);
      });
      if (machine_.is_stopped) return;
      retire_blocks();
      if (has_moved) continue;
      // A core that waits for its own flag explains those that wait for that core.
      for (const bool of_flags : {true, false}) for_each_core([&](Core& core) { core.report_deadlock(of_flags); });
    }
    if (!machine_.is_stopped) machine_.signals.end_launch();
  }

  void stop_debugger(const Finding& finding) {
    std::fprintf(stderr, "%s:%d: %s: %s\n", finding.place.file.c_str(), finding.place.line, name_of(finding.kind),
                 finding.message.c_str());
    const std::uintptr_t address = finding.place.return_address;
    const Frame* frame = Core::running() == nullptr ? nullptr : Core::running()->frame_calling(address);
    for_each_core([&](Core& core) { frame = frame != nullptr ? frame : core.frame_calling(address); });
    stop_debugger_at(address, frame);
  }

 private:
  void for_each_core(FunctionRef<void(Core&)> visit) {
    for (Block& block : blocks_) {
      for (Core& core : block.cores) visit(core);
    }
  }

  void retire_blocks() {
    blocks_.remove_if([&](const Block& block) {
      if (!std::all_of(block.cores.begin(), block.cores.end(), std::mem_fn(&Core::has_ended))) return false;
      machine_.signals.end_block(block.index);
      return true;
    });
  }

  void time_out(double seconds) {
    if (machine_.is_stopped) return;
    for_each_core([&](Core& core) { core.report_timeout(seconds); });
    if (!machine_.is_stopped)
      machine_.fail(Kind::deadlock, 0, text("The launch has run for its ", seconds, " seconds."));
  }

  Machine& machine_;
  const Programs& programs_;
  std::list<Block> blocks_;
};

}  // namespace

void run_blocks(Machine& machine, const Programs& programs, double timeout, bool debugs) {
  Scheduler scheduler(machine, programs);
  if (debugs && is_debugger_attached()) {
    // The debugger can then read the tensors, meets no faults of ours, and may take its time.
    machine.global.move_all_in();
    timeout = HUGE_VAL;
    machine.findings.on_first_error = [&](const Finding& finding) { scheduler.stop_debugger(finding); };
  }
  const auto start = std::chrono::steady_clock::now();
  const FaultGuard guard(programs.code, timeout);
  try {
    scheduler.run(start, timeout);
  } catch (const std::bad_alloc&) {
    machine.findings.on_first_error = nullptr;
    machine.fail(Kind::trap, 0, "The simulator has run out of memory or of addresses.");
  }
}

}  // namespace tegula::ascend
