// Flags, barriers, and signals between cores.

#include "ascend/instructions/instruction.h"

namespace tegula::ascend::instruction {
namespace {

bool is_id(Instruction& call, std::int64_t id, int count) {
  if (id < 0 || id >= count) call.error(Kind::flag, "has the id ", id, ", and this core's go from 0 to ", count - 1);
  return id >= 0 && id < count;
}

bool is_flag(Instruction& call, Pipe from, Pipe to, std::int64_t id) {
  return call.can_use(from) && call.can_use(to) && is_id(call, id, kFlagIds);
}

bool is_partner_flag(Instruction& call, Pipe pipe, std::int64_t id) {
  if (!call.is_a5()) call.error(Kind::flag, "needs an A5 chip");
  return call.can_use(pipe) && is_id(call, id, kCrossCoreIds * (call.core().id().seat == kCubeSeat ? 2 : 1));
}

void wait(Instruction& call, Pipe pipe, int id, bool from_partner) {
  Core& core = call.core();
  core.issue(pipe, Wait{&core.machine().signals.credits(core.id(), id, from_partner), std::nullopt, id}, call.site());
}

}  // namespace

void set_flag(Pipe from, Pipe to, std::int64_t id) {
  Instruction call("set_flag", from);
  if (is_flag(call, from, to, id)) call.core().set_flag(from, to, id, call.site());
}

void wait_flag(Pipe from, Pipe to, std::int64_t id) {
  Instruction call("wait_flag", to);
  if (is_flag(call, from, to, id)) call.core().wait_flag(from, to, id, call.site());
}

void pipe_barrier(Pipe pipe) {
  Instruction call("pipe_barrier", pipe);
  if (pipe == Pipe::all) return call.core().drain(call.site());
  if (pipe == Pipe::s) return call.error(Kind::flag, "on PIPE_S is a hardware error");
  if (!call.can_use(pipe)) return;
  if (pipe == Pipe::v && call.is_a5()) {
    call.report(Kind::flag, Severity::warning, "on PIPE_V is not needed on A5, whose compiler may refuse it");
  }
  call.core().issue(pipe, Barrier{}, call.site());
}

void signal_cores(const char* name, Pipe pipe, std::uint64_t config) {
  Instruction call(name, pipe);
  const auto route = static_cast<Route>(config >> 4 & 3);
  if (route == Route::partner || (route == Route::vector_pair && call.core().id().seat == kCubeSeat)) {
    return call.error(Kind::flag, "has the mode ", config >> 4 & 3, ", which this core lacks");
  }
  if (call.can_use(pipe)) call.core().issue(pipe, Signal{route, static_cast<int>(config >> 8 & 15)}, call.site());
}

void wait_for_cores(const char* name, Pipe pipe, std::int64_t id) {
  Instruction call(name, pipe);
  if (pipe != Pipe::s && !call.is_a5()) call.error(Kind::flag, "takes a pipe only on an A5 chip");
  if (call.can_use(pipe) && is_id(call, id, kCrossCoreIds)) wait(call, pipe, id, false);
}

void signal_partner(const char* name, Pipe pipe, std::int64_t id) {
  Instruction call(name, pipe);
  if (is_partner_flag(call, pipe, id))
    call.core().issue(pipe, Signal{Route::partner, static_cast<int>(id)}, call.site());
}

void wait_for_partner(const char* name, Pipe pipe, std::int64_t id) {
  Instruction call(name, pipe);
  if (is_partner_flag(call, pipe, id)) wait(call, pipe, id, true);
}

}  // namespace tegula::ascend::instruction
