#include "triton/ascend/expressions.h"

#include <array>

#include "triton/source.h"

namespace tegula::triton::ascend {
namespace {

// For `filled`. The result is then converted to its type.
const std::map<std::string_view, std::string_view> kPatterns = {
    {"addi", "plus($0, $1)"},
    {"subi", "minus($0, $1)"},
    {"muli", "times($0, $1)"},
    {"andi", "$0 & $1"},
    {"ori", "$0 | $1"},
    {"xori", "$0 ^ $1"},
    {"divsi", "divide($0, $1)"},
    {"divui", "divide_unsigned(#0, #1)"},
    {"remsi", "modulo($0, $1)"},
    {"remui", "modulo_unsigned(#0, #1)"},
    {"shli", "shift_left($0, #1)"},
    {"shrsi", "shift_right($0, #1)"},
    {"shrui", "shift_right_unsigned(#0, #1)"},
    {"maxsi", "larger($0, $1)"},
    {"maxui", "larger(#0, #1)"},
    {"minsi", "smaller($0, $1)"},
    {"minui", "smaller(#0, #1)"},
    {"absi", "$0 < 0 ? minus(0, $0) : $0"},
    {"extsi", "$0"},
    {"extui", "#0"},
    {"trunci", "$0"},
    {"int_to_ptr", "$0"},
    {"ptr_to_int", "$0"},
    {"select", "$0 ? $1 : $2"},
    {"addf", "$0 + $1"},
    {"subf", "$0 - $1"},
    {"mulf", "$0 * $1"},
    {"divf", "$0 / $1"},
    {"remf", "float_modulo($0, $1)"},
    {"fma", "$0 * $1 + $2"},
    {"negf", "-$0"},
    {"absf", "magnitude($0)"},
    {"maxf", "larger($0, $1)"},
    {"minf", "smaller($0, $1)"},
    {"clampf", "smaller(larger($0, $1), $2)"},
    {"isnan", "$0 != $0"},
    {"extf", "$0"},
    {"truncf", "$0"},
    {"sitofp", "$0"},
    {"uitofp", "#0"},
    {"fptosi", "i64($0)"},
    {"fptoui", "$0 < 0x1p63f ? i64($0) : i64(std::uint64_t($0))"},
};

// By MLIR's numbers.
constexpr std::array kFloatPredicates = {"false",
                                         "$0 == $1",
                                         "$0 > $1",
                                         "$0 >= $1",
                                         "$0 < $1",
                                         "$0 <= $1",
                                         "$0 < $1 || $0 > $1",
                                         "$0 == $0 && $1 == $1",
                                         "!($0 < $1 || $0 > $1)",
                                         "!($0 <= $1)",
                                         "!($0 < $1)",
                                         "!($0 >= $1)",
                                         "!($0 > $1)",
                                         "$0 != $1",
                                         "$0 != $0 || $1 != $1",
                                         "true"};

std::string pattern_of(const Op& op) {
  const std::string name = short_name(op);
  const Type &from = op.operand(0)->type, &to = op.result()->type;
  if (name == "cmpi") return std::string(integer_comparison(op.integer("predicate")));
  if (name == "cmpf") return kFloatPredicates.at(op.integer("predicate"));
  if (name == "addptr") return cat("plus($0, times($1, ", bytes_of(to.pointee), "))");
  if (name == "bitcast")
    return cat("from_bits<", stored_type(to.element), ">(to_bits<", stored_type(from.element), ">($0))");
  if (name == "mulhiui" && bytes_of(to.element) < 8) return cat("#0 * #1 >> ", 8 * bytes_of(to.element));
  if (from.element == Scalar::i1 && (name == "extsi" || name == "sitofp")) return "-$0";
  const auto found = kPatterns.find(name);
  if (found == kPatterns.end())
    op.refuse(op.has("symbol") ? "is not supported on Ascend for the function " + name : "is not supported on Ascend");
  return std::string(found->second);
}

}  // namespace

const char* stored_type(Scalar type) {
  return type == Scalar::i1 ? "bool" : type == Scalar::pointer ? "i64" : name_of(type);
}

const char* held_type(Scalar type) { return is_float(type) ? "f32" : stored_type(type); }

std::string short_name(const Op& op) {
  static const std::map<std::string_view, std::string_view> kSame = {
      {"precise_divf", "divf"}, {"approx_divf", "divf"}, {"precise_sqrt", "sqrt"}, {"fmod", "remf"},
      {"maxnumf", "maxf"},      {"maximumf", "maxf"},    {"minnumf", "minf"},      {"minimumf", "minf"}};
  std::string name = op.name == "tt.extern_elementwise" ? op.text("symbol") : op.name.substr(op.name.find('.') + 1);
  const auto found = kSame.find(name);
  return found == kSame.end() ? name : std::string(found->second);
}

std::optional<Function> function_of(const Op& op) {
  static const std::map<std::string_view, int> kSpares = {
      {"exp", 0},   {"exp2", 1}, {"log", 0},   {"log2", 2}, {"sqrt", 0}, {"floor", 0}, {"ceil", 0},
      {"trunc", 0}, {"rint", 0}, {"rsqrt", 1}, {"tanh", 2}, {"erf", 2},  {"sin", 2},   {"cos", 2}};
  const auto found = kSpares.find(short_name(op));
  return found == kSpares.end() ? std::nullopt : std::optional(Function{found->first, found->second});
}

std::string rounded(const std::string& x, Scalar type) {
  return is_narrow_float(type) ? cat("rounded<", stored_type(type), ">(", x, ')') : x;
}

std::string elementwise(const Op& op, const std::vector<std::string>& operands) {
  const Scalar type = op.result()->type.element;
  std::string text = filled(pattern_of(op), operands, "");
  if (op.name.starts_with("arith.cmp") || op.name == "arith.select") return text;
  return type == Scalar::i1 ? cat("((", text, ") & 1) != 0") : rounded(cat(held_type(type), '(', text, ')'), type);
}

std::string constant(const Op& op) {
  const Scalar type = op.result()->type.element;
  const std::string_view literal = op.name == "ub.poison" ? "0x0" : op.literal();
  if (type == Scalar::i1) return parse_integer(literal) != 0 ? "true" : "false";
  if (!is_float(type))
    return parse_integer(literal) == INT64_MIN ? "i64(INT64_MIN)"
                                               : cat(held_type(type), '(', parse_integer(literal), ')');
  if (literal.starts_with("0x"))
    return cat("from_bits<", stored_type(type), ">(i", 8 * bytes_of(type), '(', parse_integer(literal), "))");
  if (literal.find_first_not_of("0123456789.eE+-") != std::string_view::npos) op.refuse("has no number");
  return rounded(cat("f32(", literal, ')'), type);
}

}  // namespace tegula::triton::ascend
