#pragma once

// The skeleton of a mixed kernel. A task is some rounds of this:
//
//   prepare    the vector cores write operands to the task's slot of the workspace
//   multiply   the cube core multiplies them
//   finish     the vector cores take the products from the slot
//
// Each block works on two tasks in turn, so its vector cores have one while its cube core has the other.
// `prepare` must not read what `finish` has just stored.

#include "npu/cube.h"
#include "npu/io.h"

namespace tegula::npu {

struct Rounds {
  Index rounds = 0;
  Index round = 0;
};

// A program derives from this, and hides the steps that it needs. It is made from the kernel's arguments, and has
// a type `Cube` and a function `task(index)`, which gets rising indices and returns something derived from Rounds.
struct Steps {
  // Before a task's first round, and even if it has none.
  template <class Task, class Slot>
  AICORE void begin(Io& /*io*/, const Task& /*task*/, const Slot& /*slot*/) {}
  template <class Task, class Slot>
  AICORE void prepare(Io& /*io*/, const Task& /*task*/, const Slot& /*slot*/) {}
  template <class Task, class Slot>
  AICORE void finish(Io& /*io*/, const Task& /*task*/, const Slot& /*slot*/) {}
};

// `Arguments` has `tasks()`, `slot(SlotLayout&)` and `workspace`.
template <class Program, class Arguments>
AICORE inline void run_pipeline(const Arguments& arguments) {
  Program program(arguments);
  std::conditional_t<kOnCube, typename Program::Cube, Io> unit;
  decltype(program.task(0)) tasks[2] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is not device code
  Index next = get_block_idx();
  for (int lane = 0, idle_lanes = 0; idle_lanes < 2; lane ^= 1) {
    const Index slot_number = 2 * Index{get_block_idx()} + lane;
    SlotLayout layout{arguments.workspace.address + slot_number * arguments.workspace.slot_bytes};
    const auto slot = arguments.slot(layout);
    const Partners partners(lane);
    auto& task = tasks[lane];

    if (task.round < task.rounds) {
      if constexpr (!kOnCube) {
        partners.wait();
        program.finish(unit, task, slot);
      }
      ++task.round;
    }
    for (; task.round == task.rounds && next < arguments.tasks(); next += get_block_num()) {
      task = program.task(next);
      if constexpr (!kOnCube) program.begin(unit, task, slot);
    }
    idle_lanes = task.round == task.rounds ? idle_lanes + 1 : 0;
    if (idle_lanes > 0) continue;

    if constexpr (kOnCube) {
      partners.wait();
      program.multiply(unit, task, slot);
    } else {
      program.prepare(unit, task, slot);
    }
    partners.signal();
  }
}

}  // namespace tegula::npu
