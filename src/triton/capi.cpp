// What python/tegula/triton/_library.py calls. No exception may leave these functions.

#include <cstdio>

#include "core/api.h"
#include "triton/ascend/compile.h"
#include "triton/cpu/compile.h"
#include "triton/host/launch.h"
#include "triton/source.h"

namespace tegula::triton {
namespace {

// Each byte is a character of its own, for Python to decode.
std::string json(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    std::array<char, 8> escape{};
    const bool is_plain = byte >= ' ' && byte < 127 && byte != '"' && byte != '\\';
    std::snprintf(escape.data(), escape.size(), is_plain ? "%c" : "\\u%04x", byte);
    quoted += escape.data();
  }
  return quoted + '"';
}

template <class Kernel>
std::string shared_fields(const Kernel& kernel) {
  std::vector<std::string> parameters;
  parameters.reserve(kernel.parameters.size());
  for (const Scalar type : kernel.parameters) parameters.push_back(json(name_of(type)));
  return cat("\"name\": ", json(kernel.name), ", \"location\": ", json(kernel.location), ", \"parameters\": [",
             joined(parameters), "], \"source\": ", json(kernel.source));
}

std::string json(const cpu::Kernel& kernel) {
  std::vector<std::string> sites;
  sites.reserve(kernel.sites.size());
  for (const auto& [location, text] : kernel.sites) sites.push_back(cat('[', json(location), ", ", json(text), ']'));
  return cat('{', shared_fields(kernel), ", \"arena_bytes\": ", kernel.arena_bytes, ", \"sites\": [", joined(sites),
             "]}");
}

std::string json(const ascend::Kernel& kernel) {
  return cat('{', shared_fields(kernel), ", \"ub_bytes\": ", kernel.ub_bytes, ", \"parts\": ", kernel.parts,
             ", \"workspace_bytes\": ", kernel.workspace_bytes, '}');
}

thread_local std::string answer;

template <class Compile>
const char* answer_with(Compile compile) {
  try {
    answer = json(compile());
  } catch (const std::exception& error) {
    answer = cat("{\"error\": ", json(error.what()), '}');
  }
  return answer.c_str();
}

}  // namespace
}  // namespace tegula::triton

using namespace tegula::triton;

extern "C" {

// JSON: the kernel, or its "error". It is valid until this thread's next call.
TEGULA_API const char* tegula_triton_compile(const char* ttir, std::size_t bytes, int lanes, bool optimises) {
  return answer_with([&] { return cpu::compile({ttir, bytes}, {lanes, optimises}); });
}

TEGULA_API const char* tegula_triton_compile_for_ascend(const char* ttir, std::size_t bytes, int ub_bytes) {
  return answer_with([&] { return ascend::compile({ttir, bytes}, {ub_bytes}); });
}

// Null, or what went wrong. `site` then says where, or is -1.
TEGULA_API const char* tegula_triton_launch(const Launch* launch, int* site) {
  try {
    run(*launch);
    return nullptr;
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const ProgramError*>(&error);
    *site = own != nullptr ? own->site : -1;
    return (answer = error.what()).c_str();
  }
}
}
