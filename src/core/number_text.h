#pragma once

#include <array>
#include <cstdio>
#include <string>

namespace tegula {

// For errors. Unlike std::to_string, this does not show 1e-9 as zero.
inline std::string number_text(double value) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%g", value);
  return text.data();
}

}  // namespace tegula
