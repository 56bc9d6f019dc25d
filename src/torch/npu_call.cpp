#include "torch/npu_call.h"

#include <dlfcn.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <stdexcept>

#include "torch/npu_stream.h"

namespace tegula::bridge {
namespace {

using Launch = void(std::uint32_t blocks, void* stream, const void* arguments);

// Each program is a library beside ours, which is loaded on first use.
Launch* find_launch(const std::string& program) {
  static std::mutex mutex;
  static std::map<std::string, Launch*> loaded;
  const std::scoped_lock lock(mutex);
  Launch*& launch = loaded[program];
  if (launch != nullptr) return launch;
  Dl_info own{};
  dladdr(&mutex, &own);
  const auto path = std::filesystem::path(own.dli_fname).parent_path() / "ascend" / (program + ".so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) launch = reinterpret_cast<Launch*>(dlsym(library, "tegula_launch"));
  if (launch == nullptr) throw std::runtime_error(std::string("tegula: cannot load an Ascend kernel: ") + dlerror());
  return launch;
}

}  // namespace

NpuCall::NpuCall(const torch::stable::Tensor& first)
    : OnDevice(aoti_torch_device_type_privateuse1(), first), Queue({TEGULA_NPU_IS_A5, count_cube_cores()}) {}

void NpuCall::start(const char* program, std::uint32_t blocks, const void* arguments, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(arguments);
  enqueue([launch = find_launch(program), blocks, copy = std::vector(first, first + bytes)](void* stream) {
    launch(blocks, stream, copy.data());
  });
}

}  // namespace tegula::bridge
