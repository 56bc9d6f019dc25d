#pragma once

#include <sstream>
#include <string>

namespace tegula::ascend {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

}  // namespace tegula::ascend
