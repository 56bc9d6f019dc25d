#pragma once

// Builds indented C++.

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
