#pragma once

#include <functional>
#include <string>

namespace at_npu::native {

struct OpCommand {
  static void RunOpApi(const std::string& name, const std::function<int()>& function);
};

}  // namespace at_npu::native
