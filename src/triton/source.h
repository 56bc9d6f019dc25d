#pragma once

// Builds indented C++.

#include <array>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tegula::triton {

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  [[maybe_unused]] const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class Items>
std::string joined(const Items& items, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items) text += cat(text.empty() ? "" : separator, item);
  return text;
}

// In a pattern, `$0` is the first operand, `#0` the same without its sign, and `@` the result's type.
inline std::string filled(std::string_view pattern, const std::vector<std::string>& operands, const char* type) {
  std::string text;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (const char letter = pattern[at]; letter == '$' || letter == '#') {
      const std::string& operand = operands.at(pattern[++at] - '0');
      text += letter == '$' ? operand : cat("as_unsigned(", operand, ')');
    } else {
      text += letter == '@' ? type : std::string(1, letter);
    }
  }
  return text;
}

// The pattern of one of MLIR's predicates.
inline std::string_view integer_comparison(std::size_t predicate) {
  constexpr std::array kPatterns = {"$0 == $1", "$0 != $1", "$0 < $1",  "$0 <= $1", "$0 > $1",
                                    "$0 >= $1", "#0 < #1",  "#0 <= #1", "#0 > #1",  "#0 >= #1"};
  return kPatterns.at(predicate);
}

class Source {
 public:
  // Braces that close with the object.
  class Scope {
   public:
    Scope(Source& source, const std::string& head, const char* tail) : source_(source), tail_(tail) {
      source.line(head, head.empty() ? "{" : " {");
      ++source.depth_;
    }
    ~Scope() {
      --source_.depth_;
      source_.line(tail_);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Source& source_;
    const char* tail_;
  };

  template <class... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * depth_, ' ').append(cat(parts..., '\n'));
  }
  template <class... Parts>
  Scope scope(const Parts&... head) {
    return {*this, cat(head...), "}"};
  }

  std::string fresh(const char* prefix) { return cat(prefix, names_++); }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t depth_ = 0;
  int names_ = 0;
};

}  // namespace tegula::triton
