#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <cstdint>
#include <memory>
#include <string>

namespace tegula::bridge {

// Defines three operators:
//   tegula::NAME         for CPU tensors, and for those of the devices that are given. Python adds its autograd route,
//                        so this is the one that graphs record.
//   tegula::NAME.direct  the same without that route, whose cost an eager call need not pay.
//   tegula::check_NAME   the checks alone, on any device, so that Python's plain route refuses the same arguments.
// It runs while its library loads, where an exception would end the process. So a definition that PyTorch refuses is
// left out, and Python asks for it afterwards.
class Registration {
 public:
  using Boxed = void(StableIValue*, std::uint64_t, std::uint64_t);
  Registration(const std::string& name, const std::string& signature, Boxed* run, Boxed* check, Boxed* on_cuda,
               Boxed* on_npu);

 private:
  // Not torch's StableLibrary, which in 2.10 hides a refusal, and would then replace another operator's kernel.
  struct Unregister {
    void operator()(TorchLibraryHandle library) const { aoti_torch_delete_library_object(library); }
  };
  using Library = std::unique_ptr<TorchLibraryOpaque, Unregister>;

  static Library open(const char* dispatch_key);
  bool define(const std::string& schema);

  Library schemas_ = open(nullptr);
  Library cpu_ = open("CPU");
  Library cuda_ = open("CUDA");
  Library npu_ = open("PrivateUse1");
  Library any_device_ = open("CompositeExplicitAutograd");
};

}  // namespace tegula::bridge
