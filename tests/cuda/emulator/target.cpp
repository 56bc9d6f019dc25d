// Sends a thread's kernels to their CUDA launchers, with CPU memory standing in for the device's.

#include <forward_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/launch.cuh"

namespace tegula::emulator {
namespace {

cuda::Limits limits;
Index launches = 0;

auto& launchers() {
  static std::map<std::string_view, void (*)(const void*, cuda::Queue&)> by_kernel;
  return by_kernel;
}

class HostQueue final : public cuda::Queue {
 public:
  int device() const override { return 0; }
  void* stream() const override { return nullptr; }

 private:
  void* take_bytes(Index bytes) override {
    return memory_.emplace_front(ceil_div(bytes, 16), cuda::Words<4>{{~0u, ~0u, ~0u, ~0u}}).data();
  }

  std::forward_list<std::vector<cuda::Words<4>>> memory_;
};

class EmulatedGpu final : public Target {
 public:
  void launch(std::string_view kernel, const void* params) override {
    const auto found = launchers().find(kernel);
    if (found == launchers().end()) throw std::runtime_error(std::string(kernel) + " has no CUDA kernel");
    HostQueue queue;
    ++launches;
    found->second(params, queue);
  }
};

EmulatedGpu gpu;
std::optional<TargetOverride> rerouting;

}  // namespace

bool register_launcher(const char* kernel, void (*launcher)(const void*, cuda::Queue&)) {
  return launchers().emplace(kernel, launcher).second;
}

extern "C" TEGULA_API void tegula_start_emulating(int multiprocessors, int shared_bytes) {
  limits = {multiprocessors, shared_bytes};
  launches = 0;
  rerouting.emplace(&gpu);
}

// Returns how many calls reached a CUDA launcher.
extern "C" TEGULA_API Index tegula_stop_emulating() {
  rerouting.reset();
  return launches;
}

}  // namespace tegula::emulator

tegula::cuda::Limits tegula::cuda::limits_of(const Queue& /*queue*/) { return emulator::limits; }
