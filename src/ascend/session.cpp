#include "ascend/session.h"

#include <cstdlib>
#include <mutex>

#include "acl/acl.h"
#include "core/api.h"

namespace tegula::ascend {
namespace {

std::mutex allocations_mutex;
std::vector<Buffer> allocations;

Range addresses_of(const void* memory, std::size_t bytes) {
  return {address_of(memory), address_of(memory) + static_cast<Index>(bytes)};
}

void forget(std::vector<Buffer>& buffers, const void* memory) {
  std::erase_if(buffers, [&](const Buffer& buffer) { return buffer.addresses.begin == address_of(memory); });
}

}  // namespace

Report::Report(const char* kernel, const Machine& machine)
    : kernel_(kernel),
      trace_(machine.trace ? machine.trace->json(machine.sites) : ""),
      findings_(machine.findings.finish()) {
  for (const Finding& finding : findings_) {
    const bool is_warning = finding.severity == Severity::warning;
    findings_in_c_.push_back({name_of(finding.kind), finding.message.c_str(), finding.place.file.c_str(),
                              finding.place.line, finding.other_place.file.c_str(), finding.other_place.line,
                              is_warning, finding.count});
    report_.error_count += !is_warning;
  }
  report_.kernel = kernel_.c_str();
  report_.blocks = machine.blocks;
  report_.findings = findings_in_c_.data();
  report_.finding_count = findings_.size();
  std::copy(machine.instructions.begin(), machine.instructions.end(), report_.instructions);
  std::copy(machine.peak_bytes.begin(), machine.peak_bytes.end(), report_.peak_bytes);
  report_.bytes_loaded = machine.bytes_loaded;
  report_.bytes_stored = machine.bytes_stored;
  report_.trace = trace_.c_str();
}

Session& Session::of_this_thread() {
  thread_local Session session;
  return session;
}

std::vector<Buffer> Session::all_buffers() const {
  const std::scoped_lock lock(allocations_mutex);
  std::vector<Buffer> all = buffers;
  all.insert(all.end(), allocations.begin(), allocations.end());
  return all;
}

}  // namespace tegula::ascend

using namespace tegula::ascend;

tegula_ascend_options* tegula_ascend_current_options() { return &Session::of_this_thread().options; }

void tegula_ascend_register(void* memory, std::size_t bytes, const char* name) {
  std::vector<Buffer>& buffers = Session::of_this_thread().buffers;
  const bool has_name = name != nullptr && *name != 0;
  buffers.push_back({addresses_of(memory, bytes), has_name ? name : text("buffer ", buffers.size())});
}

void tegula_ascend_unregister(void* memory) { forget(Session::of_this_thread().buffers, memory); }

int tegula_ascend_suppress(const char* kind, const char* file, int line) {
  const std::optional<Kind> known = kind_named(kind == nullptr ? "" : kind);
  if (known) Session::of_this_thread().suppressions.push_back({*known, file == nullptr ? "" : file, line});
  return known.has_value();
}

std::size_t tegula_ascend_report_count() { return Session::of_this_thread().reports.size(); }

const tegula_ascend_report* tegula_ascend_report_at(std::size_t index) {
  return index < tegula_ascend_report_count() ? &Session::of_this_thread().reports[index].in_c() : nullptr;
}

void tegula_ascend_clear_reports() {
  Session::of_this_thread().reports.clear();
  Session::of_this_thread().has_stopped = false;
}

void tegula_ascend_reset() { Session::of_this_thread() = {}; }

void* tegula_ascend_allocate(std::size_t bytes) {
  void* memory = std::calloc(bytes, 1);
  const std::scoped_lock lock(allocations_mutex);
  if (memory != nullptr) allocations.push_back({addresses_of(memory, bytes), "memory from aclrtMalloc"});
  return memory;
}

void tegula_ascend_free(void* memory) {
  const std::scoped_lock lock(allocations_mutex);
  forget(allocations, memory);
  std::free(memory);
}

extern "C" TEGULA_API std::int32_t tegula_rtGetC2cCtrlAddr(std::uint64_t* address, std::uint32_t* bytes) {
  *address = 0;
  *bytes = 0;
  return 0;
}
