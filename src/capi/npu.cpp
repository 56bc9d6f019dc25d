// Sends a thread's operators to the Ascend simulator; see python/tegula/ascend/_simulate.py.

#include <stdexcept>

#include "npu/queue.h"

namespace tegula::npu {
namespace {

// Python builds the program and runs it. It returns false if that failed.
using Start = bool (*)(const char* program, std::uint32_t blocks, const void* arguments, const Region* regions,
                       std::size_t region_count);

class SimulatedQueue final : public Queue {
 public:
  SimulatedQueue(Chip chip, const char* instance, bool reads_values, Start start)
      : Queue(chip), instance_(instance), reads_values_(reads_values), start_(start) {}

  bool can_read_values() const override { return reads_values_; }
  std::string_view forced_instance() const override { return instance_; }

 private:
  void start(const char* program, std::uint32_t blocks, const void* arguments, std::size_t /*bytes*/) override {
    if (start_(program, blocks, arguments, regions().data(), regions().size())) return;
    throw std::runtime_error(std::string("Ascend: the simulator could not run ") + program);
  }

  // The checker takes global memory for defined, so NaN has to show what a kernel has not written.
  void* take_bytes(Index bytes) override { return taken_.emplace_back(bytes, std::byte{0xff}).data(); }
  void release_bytes() override { taken_.clear(); }

  std::string instance_;
  bool reads_values_;
  Start start_;
  std::vector<std::vector<std::byte>> taken_;
  TargetOverride override_{this};
};

}  // namespace
}  // namespace tegula::npu

using namespace tegula;

extern "C" {

// Simulations nest, and each must end on the thread that began it.
TEGULA_API void* tegula_begin_simulation(bool is_a5, Index cube_cores, const char* instance, bool reads_values,
                                         npu::Start start) {
  return new npu::SimulatedQueue({is_a5, cube_cores}, instance, reads_values, start);
}

TEGULA_API void tegula_end_simulation(void* queue) { delete static_cast<npu::SimulatedQueue*>(queue); }
}
