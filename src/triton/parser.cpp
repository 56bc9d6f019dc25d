#include "triton/parser.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <set>
#include <unordered_map>
#include <utility>

namespace tegula::triton {
namespace {

bool is_word_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' || letter == '$';
}

// Where the string literal that starts at `at` ends.
std::size_t end_of_string(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\';
  return std::min(at + 1, text.size());
}

// Turns `loc(...)` into FILE:LINE: the innermost place that is the user's, and not in Triton's own library.
class Locations {
 public:
  void define(std::string_view alias, std::string_view source) { sources_[alias] = source; }

  std::string resolve(std::string_view source, int depth = 0) {
    for (std::size_t at = 0; at < source.size() && depth < kDeepestNesting;) {
      std::size_t end = at + 1;
      std::string place;
      if (source[at] == '"') {
        end = end_of_string(source, at);
        const std::string file = unquoted(source.substr(at));
        const std::size_t digits = std::min(source.find_first_not_of("0123456789", end + 1), source.size());
        if (source.substr(end).starts_with(':') && file.find("/triton/language/") == std::string::npos) {
          place = file + std::string(source.substr(end, digits - end));
        }
      } else if (source[at] == '#') {
        while (end < source.size() && is_word_character(source[end])) ++end;
        place = resolve_alias(source.substr(at, end - at), depth);
      }
      if (!place.empty()) return place;
      at = end;
    }
    return {};
  }

 private:
  const std::string& resolve_alias(std::string_view alias, int depth) {
    const auto [entry, is_new] = resolved_.try_emplace(alias);
    if (is_new) entry->second = resolve(sources_[alias], depth + 1);
    return entry->second;
  }

  std::map<std::string_view, std::string_view> sources_;
  std::map<std::string_view, std::string> resolved_;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Module run() {
    aliases();
    const Op* root = operation(0);
    aliases();
    if (at_ < text_.size()) fail("the end of the text");
    if (root->name != "builtin.module") root->refuse("is not a module");
    for (const auto& [op, source] : locations_of_ops_) op->location = locations_.resolve(source);
    if (problem_ != nullptr) problem_->refuse("has the type " + unknown_type_ + ", which is not supported");
    for (Op* op : root->body().ops) {
      if (op->name == "tt.func") module_.functions.push_back(op);
    }
    return std::move(module_);
  }

 private:
  using Labels = std::map<std::string_view, Block*>;

  [[noreturn]] void fail(std::string_view expected) const {
    const auto line = 1 + std::count(text_.begin(), text_.begin() + at_, '\n');
    throw CompileError("line " + std::to_string(line) + " of the TTIR: expected " + std::string(expected));
  }

  char peek() {
    while (at_ < text_.size()) {
      if (text_.substr(at_).starts_with("//")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (std::isspace(static_cast<unsigned char>(text_[at_])) != 0) {
        ++at_;
      } else {
        return text_[at_];
      }
    }
    return 0;
  }

  bool accept(std::string_view token) {
    peek();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail('\'' + std::string(token) + '\'');
  }

  std::string_view since(std::size_t start) const { return text_.substr(start, at_ - start); }

  // With its first character, if that is one of `%^#!`.
  std::string_view word() {
    const bool has_mark = std::string_view("%^#!").find(peek()) != std::string_view::npos;
    const std::size_t start = at_;
    at_ += has_mark;
    while (at_ < text_.size() && (is_word_character(text_[at_]) || (has_mark && text_[at_] == '-'))) ++at_;
    if (at_ == start + has_mark) fail("a name");
    return since(start);
  }

  Index number() {
    peek();
    const std::size_t start = at_;
    while (at_ < text_.size() && std::isdigit(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
    if (at_ == start || at_ - start > 9) fail("a number of at most nine digits");
    return parse_integer(since(start));
  }

  std::string string() {
    if (peek() != '"') fail("a string, as the generic form has");
    const std::size_t start = at_;
    at_ = end_of_string(text_, at_);
    return unquoted(since(start));
  }

  // Up to a comma or a closing bracket that it has not opened itself.
  std::string_view balanced() {
    peek();
    const std::size_t start = at_;
    for (Index depth = 0; at_ < text_.size();) {
      const char letter = text_[at_];
      const bool closes = std::string_view(")]}>").find(letter) != std::string_view::npos && text_[at_ - 1] != '-';
      if (depth == 0 && (closes || letter == ',')) return since(start);
      depth += closes ? -1 : std::string_view("([{<").find(letter) != std::string_view::npos;
      at_ = letter == '"' ? end_of_string(text_, at_) : at_ + 1;
    }
    fail("a closing bracket");
  }

  template <class Item>
  void list(std::string_view close, Item item) {
    if (accept(close)) return;
    do item();
    while (accept(","));
    expect(close);
  }

  std::string_view location() {
    if (!accept("loc(")) return {};
    const std::string_view source = balanced();
    expect(")");
    return source;
  }

  void aliases() {
    while (peek() == '#') {
      const std::string_view alias = word();
      expect("=");
      locations_.define(alias, location());
      // Other attributes that have a name, such as a loop's hints for LLVM, mean nothing here.
      if (text_.substr(at_).starts_with('#')) at_ = std::min(text_.find('\n', at_), text_.size());
    }
  }

  // An unknown one is reported once its op's line is known.
  Scalar scalar(Op& op) {
    static const std::map<std::string_view, Scalar> kTypes = {
        {"i1", Scalar::i1},     {"i8", Scalar::i8},           {"i16", Scalar::i16},       {"i32", Scalar::i32},
        {"i64", Scalar::i64},   {"f8E4M3FN", Scalar::f8e4m3}, {"f8E5M2", Scalar::f8e5m2}, {"f16", Scalar::f16},
        {"bf16", Scalar::bf16}, {"f32", Scalar::f32},         {"f64", Scalar::f64},       {"!tt.ptr", Scalar::pointer}};
    const std::string_view name = word();
    if (const auto found = kTypes.find(name); found != kTypes.end()) return found->second;
    if (problem_ == nullptr) problem_ = &op, unknown_type_ = name;
    if (accept("<")) list(">", [&] { balanced(); });
    return Scalar::i8;
  }

  Type type(Op& op) {
    Type type;
    const bool is_tensor = accept("tensor<");
    while (is_tensor && std::isdigit(static_cast<unsigned char>(peek())) != 0) {
      type.shape.push_back(number());
      expect("x");
      const bool is_small = count_of(type.shape) <= kMostElements && type.shape.size() <= kHighestRank;
      if (!is_small || !std::has_single_bit(static_cast<std::uint64_t>(type.shape.back()))) {
        fail("sizes that are powers of two, with at most " + std::to_string(kMostElements) + " elements in " +
             std::to_string(kHighestRank) + " dimensions");
      }
    }
    type.element = scalar(op);
    if (type.element == Scalar::pointer) {
      expect("<");
      type.pointee = scalar(op);
      // Its address space, or what a pointer to pointers leads to.
      if (peek() != '>') accept(","), balanced();
      expect(">");
    }
    if (is_tensor) expect(">");
    return type;
  }

  // A block may use a value that the text defines further on.
  Value* value(std::string_view name, Index index) {
    Value*& known = values_[std::string(name) + '#' + std::to_string(index)];
    if (known == nullptr) undefined_.insert(known = module_.new_value({}));
    return known;
  }

  Value* define(std::string_view name, Index index, Type type, Op* producer) {
    Value*& known = values_[std::string(name) + '#' + std::to_string(index)];
    if (undefined_.erase(known) == 0) known = module_.new_value({});
    known->type = std::move(type);
    known->producer = producer;
    return known;
  }

  Block* labelled(std::string_view name) {
    if (labels_ == nullptr) fail("no successor");
    Block*& block = (*labels_)[name];
    return block != nullptr ? block : block = module_.new_block();
  }

  Region region(Op& parent, int depth) {
    if (depth > kDeepestNesting) fail("regions at most " + std::to_string(kDeepestNesting) + " deep");
    expect("{");
    Labels labels;
    Labels* const outer = std::exchange(labels_, &labels);
    Region blocks;
    while (!accept("}")) {
      if (peek() == '^') {
        Block* block = labelled(word());
        if (!block->ops.empty()) fail("a new label");
        blocks.push_back(block);
        if (accept("(")) {
          list(")", [&] {
            const std::string_view name = word();
            expect(":");
            block->arguments.push_back(define(name, 0, type(parent), nullptr));
            location();
          });
        }
        expect(":");
      } else if (blocks.empty()) {
        blocks.push_back(module_.new_block());
      }
      blocks.back()->ops.push_back(operation(depth));
    }
    for (const auto& [name, block] : labels) {
      if (block->ops.empty()) fail("the block " + std::string(name));
    }
    labels_ = outer;
    return blocks;
  }

  void attributes(Op& op) {
    list("}", [&] {
      std::string name = peek() == '"' ? string() : std::string(word());
      op.attributes[std::move(name)] = accept("=") ? balanced() : "true";
    });
  }

  Op* operation(int depth) {
    Op& op = *module_.new_op({});
    std::vector<std::pair<std::string_view, Index>> groups;
    if (peek() == '%') {
      list("=", [&] {
        const std::string_view name = word();
        groups.emplace_back(name, accept(":") ? number() : 1);
      });
    }
    op.name = string();
    expect("(");
    list(")", [&] {
      const std::string_view name = word();
      op.operands.push_back(value(name, accept("#") ? number() : 0));
    });
    if (accept("[")) list("]", [&] { op.successors.push_back(labelled(word())); });
    if (accept("<{")) attributes(op), expect(">");
    if (accept("(")) list(")", [&] { op.regions.push_back(region(op, depth + 1)); });
    if (accept("{")) attributes(op);
    signature(op, groups);
    locations_of_ops_.emplace_back(&op, location());
    if (op.name == "tt.func") {
      if (!undefined_.empty()) fail("a definition of each value that the function uses");
      values_.clear();
    }
    return &op;
  }

  void signature(Op& op, const std::vector<std::pair<std::string_view, Index>>& groups) {
    expect(":"), expect("(");
    list(")", [&] { type(op); });
    expect("->");
    std::vector<Type> types;
    accept("(") ? list(")", [&] { types.push_back(type(op)); }) : types.push_back(type(op));
    for (const auto& [name, count] : groups) {
      for (Index index = 0; index < count; ++index) {
        if (op.results.size() == types.size()) fail("a type for each result");
        op.results.push_back(define(name, index, types[op.results.size()], &op));
      }
    }
    if (op.results.size() != types.size()) fail("a name for each result");
  }

  std::string_view text_;
  std::size_t at_ = 0;
  Module module_;
  std::unordered_map<std::string, Value*> values_;
  std::set<const Value*> undefined_;
  Labels* labels_ = nullptr;
  Locations locations_;
  std::vector<std::pair<Op*, std::string_view>> locations_of_ops_;
  const Op* problem_ = nullptr;
  std::string unknown_type_;
};

}  // namespace

Module parse(std::string_view text) {
  if (text.size() > kMostTextBytes)
    throw CompileError("the TTIR is longer than " + std::to_string(kMostTextBytes) + " bytes");
  return Parser(text).run();
}

}  // namespace tegula::triton
