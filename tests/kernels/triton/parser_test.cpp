#include "triton/parser.h"

#include "triton/cpu/compile.h"
#include "ttir.h"

namespace tegula::triton {
namespace {

testing::AssertionResult cannot_compile(const std::string& text, std::string_view words) {
  return is_refused([&] { cpu::compile(text, {}); }, words);
}

std::string poison(std::string_view type) { return kernel(cat(R"(%0 = "ub.poison"() : () -> )", type)); }

std::string nested(int depth) {
  std::string body = R"("scf.yield"() : () -> ())";
  for (int level = 0; level < depth; ++level) body = cat(R"("scf.if"(%a) ({)", body, "}) : () -> ()\n");
  return kernel(body);
}

TEST(TritonParser, ReadsTypesAttributesAndRegions) {
  const Module module = parse(sample("3.9"));
  std::map<std::string, const Op*> first;
  walk(module.kernel().regions.front(), [&](const Op& op) { first.emplace(op.name, &op); });

  EXPECT_EQ(module.functions.size(), 2);
  EXPECT_EQ(module.kernel().body().arguments.at(2)->type.pointee, Scalar::f16);
  EXPECT_EQ(first.at("tt.load")->segment(2).at(0)->producer->literal(), "0x7F800000");
  EXPECT_EQ(first.at("tt.trans")->integers("order"), (std::vector<Index>{1, 0}));
  EXPECT_EQ(first.at("tt.dot")->result()->type.shape, (Shape{16, 16}));
  EXPECT_EQ(first.at("tt.print")->text("prefix"), " hi\"\n: ");
  EXPECT_EQ(first.at("cf.cond_br")->successors.size(), 2);
  EXPECT_EQ(first.at("tt.scan")->operand(0), first.at("scf.while")->result(1));
  EXPECT_TRUE(first.at("tt.scan")->has("reverse"));
  EXPECT_FALSE(first.at("tt.load")->has("isVolatile"));
  EXPECT_EQ(first.at("tt.atomic_rmw")->integer("atomic_rmw_op"), static_cast<Index>(Atomic::fadd));
}

TEST(TritonParser, NamesTheUsersLineAndNotTritons) {
  const std::string body = R"("tt.novelty"() : () -> () loc(#both))";
  EXPECT_TRUE(cannot_compile(kernel(body) + R"(
      #library = loc("/lib/triton/language/standard.py":1:2)
      #user = loc("my \22file\22.py":34:5)
      #both = loc(callsite(#library at #user)))",
                             R"(my "file".py:34: tt.novelty is not supported)"));
}

TEST(TritonParser, SurvivesALocationThatNamesItself) {
  EXPECT_TRUE(cannot_compile(kernel(R"("tt.novelty"() : () -> () loc(#a))") + "\n#a = loc(#a)", "tt.novelty"));
}

TEST(TritonParser, RefusesWhatIsNotTheGenericForm) {
  EXPECT_TRUE(cannot_compile("", "line 1 of the TTIR"));
  EXPECT_TRUE(cannot_compile("module {\n}", "as the generic form has"));
  EXPECT_TRUE(cannot_compile(kernel(R"("tt.store"(%x, %lost) : () -> ())"), "a definition of each value"));
  EXPECT_TRUE(cannot_compile(poison("f8E4M3FNUZ"), "ub.poison has the type f8E4M3FNUZ"));
}

TEST(TritonParser, KeepsToItsLimits) {
  EXPECT_NO_THROW(parse(poison("tensor<1024x1024xf32>")));
  EXPECT_TRUE(cannot_compile(poison("tensor<1024x2048xf32>"), "at most 1048576 elements"));
  EXPECT_TRUE(cannot_compile(poison("tensor<3xf32>"), "powers of two"));
  EXPECT_NO_THROW(parse(nested(kDeepestNesting - 2)));
  EXPECT_TRUE(cannot_compile(nested(kDeepestNesting - 1), "at most 64 deep"));
  EXPECT_TRUE(cannot_compile(std::string(kMostTextBytes + 1, ' '), "longer than"));
}

TEST(TritonParser, RefusesEndlessInlining) {
  EXPECT_TRUE(cannot_compile(kernel(R"("tt.call"() <{callee = @k}> : () -> ())"), "nest more than 64 deep"));
}

}  // namespace
}  // namespace tegula::triton
