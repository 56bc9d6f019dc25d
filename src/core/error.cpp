#include "core/error.h"

#include <stdexcept>
#include <string>

namespace tegula {

void refuse(std::string_view op, std::string_view argument, std::string_view requirement, std::string_view got) {
  std::string message = "tegula.";
  message.append(op).append(": ").append(argument).append(" must be ").append(requirement).append(", got ").append(got);
  throw std::invalid_argument(message);
}

}  // namespace tegula
