#include "triton/cpu/expressions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <memory>
#include <set>

#include "triton/host/maths.h"
#include "triton/source.h"

namespace tegula::triton::cpu {
namespace {

using Patterns = std::map<std::string_view, std::string_view>;

// For `filled`.
const Patterns kOnIntegers = {
    {"addi", "$0 + $1"},
    {"subi", "$0 - $1"},
    {"muli", "$0 * $1"},
    {"andi", "$0 & $1"},
    {"ori", "$0 | $1"},
    {"xori", "$0 ^ $1"},
    {"divsi", "divide($0, $1)"},
    {"divui", "bits<@>(divide(#0, #1))"},
    {"remsi", "modulo($0, $1)"},
    {"remui", "bits<@>(modulo(#0, #1))"},
    {"shli", "shift_left($0, $1)"},
    {"shrsi", "shift_right($0, $1)"},
    {"shrui", "bits<@>(shift_right(#0, #1))"},
    {"maxsi", "larger($0, $1)"},
    {"maxui", "bits<@>(larger(#0, #1))"},
    {"minsi", "smaller($0, $1)"},
    {"minui", "bits<@>(smaller(#0, #1))"},
    {"absi", "$0 < 0 ? -$0 : $0"},
    {"mulhiui", "bits<@>(high_product(#0, #1))"},
    {"extsi", "convert<@>($0)"},
    {"extui", "convert<@>(#0)"},
    {"trunci", "convert<@>($0)"},
};

// Narrow floats are f32 meanwhile.
const Patterns kOnFloats = {
    {"addf", "$0 + $1"},
    {"subf", "$0 - $1"},
    {"mulf", "$0 * $1"},
    {"divf", "$0 / $1"},
    {"precise_divf", "$0 / $1"},
    {"approx_divf", "$0 / $1"},
    {"negf", "-$0"},
    {"absf", "magnitude($0)"},
    {"copysign", "with_sign_of($1, $0)"},
    {"maxnumf", "larger_number($0, $1)"},
    {"minnumf", "smaller_number($0, $1)"},
    {"maximumf", "larger_or_nan($0, $1)"},
    {"minimumf", "smaller_or_nan($0, $1)"},
    {"floor", "floor($0)"},
    {"ceil", "ceil($0)"},
    {"trunc", "trunc($0)"},
    {"rint", "rint($0)"},
    {"isnan", "truth(is_nan($0)) & 1"},
    {"sitofp", "convert<@>($0)"},
    {"uitofp", "convert<@>(#0)"},
    {"fptosi", "convert<@>($0)"},
    {"fptoui", "bits<@>(convert<std::make_unsigned_t<@>>($0))"},
};

// By MLIR's numbers.
constexpr std::array kFloatPredicates = {"truth($0 < $0)",
                                         "truth($0 == $1)",
                                         "truth($0 > $1)",
                                         "truth($0 >= $1)",
                                         "truth($0 < $1)",
                                         "truth($0 <= $1)",
                                         "truth($0 < $1) | truth($0 > $1)",
                                         "truth($0 == $0) & truth($1 == $1)"};

const std::set<std::string_view> kWithVectorCode = {"exp",   "exp2", "log", "log2", "sqrt",
                                                    "rsqrt", "tanh", "erf", "fma"};

const char* arithmetic_type(Scalar type) {
  return is_narrow_float(type) ? "f32" : type == Scalar::i1 ? "i32" : stored_type(type);
}

std::string decoded(const std::string& x, Scalar type) {
  return is_narrow_float(type) ? cat("decode<", type_literal(type), ">(", x, ')') : x;
}

std::string encoded(const std::string& x, Scalar type) {
  return is_narrow_float(type) ? cat("encode<", type_literal(type), ">(", x, ')') : x;
}

std::string float_conversion(const Op& op, const std::string& x) {
  const Scalar from = op.operand(0)->type.element, to = op.result()->type.element;
  std::string nearest = convert_float(x, from, to);
  if (op.name != "tt.fp_to_fp" || !op.has("rounding") || op.integer("rounding") != 0) return nearest;
  return cat("bits<", stored_type(to), ">(towards_zero(bits<i", 8 * bytes_of(to), ">(", nearest, "), convert<",
             arithmetic_type(from), ">(", decoded(nearest, to), "), ", decoded(x, from), "))");
}

std::string float_comparison(const Op& op, const std::vector<std::string>& operands) {
  // The unordered ones are the negations of the ordered ones.
  constexpr std::array<std::size_t, 16> kOrdered = {0, 1, 2, 3, 4, 5, 6, 7, 6, 5, 4, 3, 2, 1, 7, 0};
  const Index predicate = op.integer("predicate");
  return cat(predicate >= 8 ? "~(" : "(", filled(kFloatPredicates.at(kOrdered.at(predicate)), operands, ""), ')');
}

std::string function(const Op& op, std::string_view name, const std::vector<std::string>& operands) {
  const Scalar result = op.result()->type.element;
  if (const auto found = kOnFloats.find(name); found != kOnFloats.end())
    return filled(found->second, operands, arithmetic_type(result));
  if (kWithVectorCode.contains(name) && result != Scalar::f64)
    return cat("on_vectors<vectors::", name, ">(", joined(operands), ')');
  const std::optional<int> place = find_maths(name);
  if (!place || operands.empty() || operands.size() > 4) {
    op.refuse(op.has("symbol") ? cat("is not supported for the function ", name) : "is not supported");
  }
  return cat("call<", arithmetic_type(result), ">(program, ", *place, ", ", joined(operands), ')');
}

std::string on_floats(const Op& op, std::string_view name, std::vector<std::string> operands) {
  for (std::size_t index = 0; index < operands.size(); ++index)
    operands[index] = decoded(operands[index], op.operand(index)->type.element);
  if (name == "cmpf") return float_comparison(op, operands);
  if (name == "clampf") {
    const bool keeps_nan = op.integer("propagateNan") != 0;
    const char* pattern =
        keeps_nan ? "smaller_or_nan(larger_or_nan($0, $1), $2)" : "smaller_number(larger_number($0, $1), $2)";
    return encoded(filled(pattern, operands, ""), op.result()->type.element);
  }
  const std::string symbol = name == "extern_elementwise" ? op.text("symbol")
                             : name == "precise_sqrt"     ? "sqrt"
                             : name == "remf"             ? "fmod"
                                                          : std::string(name);
  return encoded(function(op, symbol, operands), op.result()->type.element);
}

}  // namespace

const char* stored_type(Scalar type) {
  constexpr std::array kTypes = {"i8", "i8", "i16", "i32", "i64", "i8", "i8", "i16", "i16", "f32", "f64", "i64"};
  return kTypes.at(static_cast<std::size_t>(type));
}

std::string lanes_type(Scalar type, int width) {
  const char* element = type == Scalar::i1 ? "i32" : stored_type(type);
  return width == 1 ? element : cat("V<", element, ", ", width, '>');
}

std::string type_literal(Scalar type) { return cat("Scalar::", name_of(type)); }

std::string convert_float(const std::string& x, Scalar from, Scalar to) {
  return from == to ? x : encoded(cat("convert<", arithmetic_type(to), ">(", decoded(x, from), ')'), to);
}

std::string constant(const Op& op) {
  const Scalar type = op.result()->type.element;
  const std::string_view literal = op.name == "ub.poison" ? "0x0" : op.literal();
  const auto integer = [](Index value, Index bytes) {
    return value == INT64_MIN ? std::string("i64{INT64_MIN}") : cat('i', 8 * bytes, '(', value, ')');
  };
  if (type == Scalar::i1) return integer(parse_integer(literal) != 0 ? -1 : 0, 4);
  if (!is_float(type)) return integer(parse_integer(literal), bytes_of(type));
  if (literal.starts_with("0x"))
    return cat("bits<", stored_type(type), ">(", integer(parse_integer(literal), bytes_of(type)), ')');

  // As bits, which the compiler cannot read otherwise than we do.
  const auto parsed = [&]<class Float>(Float value) {
    if (std::from_chars(std::to_address(literal.begin()), std::to_address(literal.end()), value).ec != std::errc{})
      op.refuse("has no number");
    return value;
  };
  if (type == Scalar::f64) return cat("bits<f64>(", integer(std::bit_cast<std::int64_t>(parsed(0.0)), 8), ')');
  return encoded(cat("bits<f32>(", integer(std::bit_cast<std::int32_t>(parsed(0.0f)), 4), ')'), type);
}

std::string elementwise(const Op& op, const std::vector<std::string>& operands) {
  const std::string_view name = std::string_view(op.name).substr(op.name.find('.') + 1);
  const Scalar from = op.operand(0)->type.element, to = op.result()->type.element;
  if (name == "select") return filled("choose($0, $1, $2)", operands, "");
  if (name == "cmpi") return cat("truth(", filled(integer_comparison(op.integer("predicate")), operands, ""), ')');
  if (name == "addptr")
    return cat(filled("$0 + convert<i64>($1) * ", operands, ""), bytes_of(op.result()->type.pointee));
  if (name == "bitcast" || name == "int_to_ptr" || name == "ptr_to_int")
    return filled("bits<@>($0)", operands, to == Scalar::i1 ? "i32" : stored_type(to));
  if (name == "extf" || name == "truncf" || name == "fp_to_fp") return float_conversion(op, operands.at(0));

  std::vector<std::string> numbers = operands;
  if (from == Scalar::i1 && (name == "extui" || name == "uitofp")) numbers[0] = cat('(', operands[0], " & 1)");
  const auto found = kOnIntegers.find(name);
  const std::string result =
      found != kOnIntegers.end() ? filled(found->second, numbers, arithmetic_type(to)) : on_floats(op, name, numbers);
  const bool is_logic = name == "andi" || name == "ori" || name == "xori" || name == "cmpf";
  return to == Scalar::i1 && !is_logic ? cat("-((", result, ") & 1)") : result;
}

}  // namespace tegula::triton::cpu
