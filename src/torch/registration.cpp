#include "torch/registration.h"

#include "core/api.h"

namespace tegula::bridge {
namespace {

// The first of this library's schemas that PyTorch refused.
std::string& refused_schema() {
  static std::string schema;
  return schema;
}

// The check returns nothing and writes nothing, so it drops the results and marks such as "(a!)".
std::string signature_of_check(const std::string& signature) {
  std::string arguments = signature.substr(0, signature.rfind("->"));
  for (auto mark = arguments.find("!)"); mark != std::string::npos; mark = arguments.find("!)")) {
    const auto start = arguments.rfind('(', mark);
    arguments.erase(start, mark + 2 - start);
  }
  return arguments + "-> ()";
}

void implement(TorchLibraryHandle library, const std::string& name, Registration::Boxed* kernel) {
  if (kernel != nullptr) torch_library_impl(library, name.c_str(), kernel, TORCH_ABI_VERSION);
}

}  // namespace

Registration::Registration(const std::string& name, const std::string& signature, Boxed* run, Boxed* check,
                           Boxed* on_cuda, Boxed* on_npu) {
  for (const std::string& overload : {name, name + ".direct"}) {
    if (!define(overload + signature)) return;
    implement(cpu_.get(), overload, run);
    implement(cuda_.get(), overload, on_cuda);
    implement(npu_.get(), overload, on_npu);
  }
  const std::string check_name = "check_" + name;
  if (define(check_name + signature_of_check(signature))) implement(any_device_.get(), check_name, check);
}

// Without a key, it takes definitions.
Registration::Library Registration::open(const char* dispatch_key) {
  TorchLibraryHandle library = nullptr;
  if (dispatch_key == nullptr) {
    aoti_torch_library_init_fragment("tegula", "op.cpp", 0, &library);
  } else {
    aoti_torch_library_init_impl("tegula", dispatch_key, "op.cpp", 0, &library);
  }
  return Library(library);
}

bool Registration::define(const std::string& schema) {
  if (aoti_torch_library_def(schemas_.get(), schema.c_str()) == AOTI_TORCH_SUCCESS) return true;
  if (refused_schema().empty()) refused_schema() = schema;
  return false;
}

}  // namespace tegula::bridge

// Empty if PyTorch took them all. See python/tegula/_native.py.
extern "C" TEGULA_API const char* tegula_refused_schema() { return tegula::bridge::refused_schema().c_str(); }
