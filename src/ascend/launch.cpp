// From a launcher's `<<<...>>>` to a run of the machine and its report.

#include <pthread.h>

#include <cstring>
#include <mutex>

#include "ascend/check/line_table.h"
#include "ascend/machine/core.h"
#include "ascend/machine/scheduler.h"
#include "ascend/session.h"

namespace tegula::ascend {
namespace {

constexpr Index kMostBlocks = 65535;

// Kernels read block_idx as a plain variable, so the process has one machine at a time.
std::mutex turn;
// A fork takes a turn too, or its child could wait for a launch whose thread it lacks.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { turn.lock(); }, [] { turn.unlock(); }, [] { turn.unlock(); });

class Entries {
 public:
  static Entries& all() {
    static Entries entries;
    return entries;
  }

  void add(const char* unit, const char* closure, bool is_cube, Entry entry) {
    const std::scoped_lock lock(mutex_);
    entries_[{unit, closure, is_cube}] = entry;
  }

  Entry find(const LaunchRequest& request, bool is_cube) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find({request.unit, request.closure, is_cube});
    return found == entries_.end() ? nullptr : found->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<std::string, std::string, bool>, Entry> entries_;
};

// The arguments' bytes, each on a cache line of its own.
class Arguments {
 public:
  explicit Arguments(const LaunchRequest& request) {
    std::vector<std::size_t> pointers;
    for (const Argument& argument : std::span(request.arguments, request.argument_count)) {
      starts_.push_back(words_.size());
      if (argument.is_pointer) pointers.push_back(words_.size());
      words_.resize(words_.size() + round_up(argument.size, kCacheLine) / sizeof(Index));
      std::memcpy(&words_[starts_.back()], argument.value, argument.size);
    }
    for (const std::size_t start : pointers) pointers_.push_back(&words_[start]);
  }

  std::span<Index* const> pointers() const { return pointers_; }

  // A program may read its own stack, so its copy goes there.
  void pass_to(Entry entry) const {
    const std::size_t bytes = words_.size() * sizeof(Index);
    auto* copy = static_cast<Index*>(__builtin_alloca_with_align(bytes, kCacheLine * 8));
    auto* values = static_cast<void**>(__builtin_alloca(starts_.size() * sizeof(void*)));
    std::memcpy(copy, words_.data(), bytes);
    for (std::size_t place = 0; place < starts_.size(); ++place) values[place] = copy + starts_[place];
    entry(values);
  }

 private:
  std::vector<Index> words_;
  std::vector<std::size_t> starts_;
  std::vector<Index*> pointers_;
};

void run(Machine& machine, const LaunchRequest& request, const Arguments& arguments,
         const tegula_ascend_options& options) {
  if (request.blocks < 1 || request.blocks > kMostBlocks) {
    return machine.fail(Kind::trap, 0, text("A launch takes 1 to ", kMostBlocks, " blocks, not ", request.blocks, '.'));
  }
  const Entry cube = Entries::all().find(request, true);
  const Entry vector = Entries::all().find(request, false);
  if ((cube == nullptr && request.kind != KernelKind::vector) ||
      (vector == nullptr && request.kind != KernelKind::cube)) {
    return machine.fail(Kind::trap, 0,
                        text("The launch is not there, or not the same, when its file is compiled for the ",
                             cube == nullptr && request.kind != KernelKind::vector ? "cube" : "vector", " cores."));
  }
  const auto on_cube = [&] { arguments.pass_to(cube); };
  const auto on_vector = [&] { arguments.pass_to(vector); };
  const Region* code = machine.global.find(reinterpret_cast<Index>(cube != nullptr ? cube : vector)).region;
  run_blocks(machine, {on_cube, on_vector, code != nullptr ? code->real : Range{}}, options.timeout,
             options.debug != 0);
}

}  // namespace

bool register_entry(const char* unit, const char* closure, bool is_cube, Entry entry) noexcept {
  Entries::all().add(unit, closure, is_cube, entry);
  keep_lines_of(reinterpret_cast<std::uintptr_t>(entry));
  return true;
}

void launch(const LaunchRequest& request) {
  if (Core::running() != nullptr) trap("A kernel cannot launch another");
  Session& session = Session::of_this_thread();
  if (session.has_stopped) return;

  const std::scoped_lock lock(turn);
  Chip chip = request.is_a5 ? kA5 : kA2A3;
  if (session.options.cores > 0) chip.cube_cores = session.options.cores;
  const Arguments arguments(request);
  GlobalMemory global(session.all_buffers(), arguments.pointers());
  Machine machine{chip, request.kind, request.blocks, session.options.check != 0, global, session.suppressions};
  if (session.options.trace != 0) machine.trace.emplace();
  run(machine, request, arguments, session.options);
  session.has_stopped = machine.is_stopped;
  session.reports.emplace_back(request.kernel, machine);
}

}  // namespace tegula::ascend
