#include "triton/addresses.h"
#include "triton/fusion.h"
#include "triton/parser.h"
#include "triton/rewrites.h"
#include "ttir.h"

namespace tegula::triton {
namespace {

// A kernel in which %i counts to 8, and %as, %bs and %xs repeat the parameters.
class Analysed {
 public:
  explicit Analysed(std::string_view body)
      : module_(prepared(body)), addresses(module_.kernel()), fusion(module_.kernel(), true) {}

  // The last op of this name.
  const Op& op(std::string_view name) const {
    const Op* last = nullptr;
    walk(module_.kernel().regions.front(), [&](const Op& each) { last = each.name == name ? &each : last; });
    return last != nullptr ? *last : throw std::out_of_range("no such op");
  }

  // With %x at address 0.
  Index evaluate(Term term, Index a, Index b) const {
    using Kind = Node::Kind;
    const std::vector<Value*>& parameters = module_.kernel().body().arguments;
    if (term->kind == Kind::constant) return term->number;
    if (term->kind == Kind::scalar) return term->value == parameters[1] ? a : term->value == parameters[2] ? b : 0;
    const Index left = evaluate(term->left, a, b), right = evaluate(term->right, a, b);
    switch (term->kind) {
      case Kind::add: return left + right;
      case Kind::multiply: return left * right;
      case Kind::quotient: return right <= 0 ? 0 : left / right - (left % right < 0);
      case Kind::min: return std::min(left, right);
      case Kind::max: return std::max(left, right);
      default: return left <= right;
    }
  }

 private:
  static Module prepared(std::string_view body) {
    Module module = parse(kernel(cat(R"(
        %i = "tt.make_range"() <{start = 0}> : () -> tensor<8xi32>
        %as = "tt.splat"(%a) : () -> tensor<8xi32>
        %bs = "tt.splat"(%b) : () -> tensor<8xi32>
        %xs = "tt.splat"(%x) : () -> tensor<8x!tt.ptr<f32>>)",
                                     body)));
    prepare(module);
    return module;
  }

  Module module_;

 public:
  Addresses addresses;
  Fusion fusion;
};

TEST(TritonAddresses, AStrideHoldsUnlessAnOffsetWraps) {
  const Analysed analysed(R"(
      %0 = "arith.muli"(%i, %bs) : () -> tensor<8xi32>
      %1 = "arith.addi"(%0, %as) : () -> tensor<8xi32>
      %2 = "tt.addptr"(%xs, %1) : () -> tensor<8x!tt.ptr<f32>>)");
  const Affine* form = analysed.addresses.affine(analysed.op("tt.addptr").result());
  ASSERT_NE(form, nullptr);
  EXPECT_EQ(analysed.evaluate(form->base, 5, -3), 20);
  EXPECT_EQ(analysed.evaluate(form->strides.at(0), 5, -3), -12);
  EXPECT_EQ(analysed.evaluate(form->holds, INT32_MAX - 7, 1), 1);
  EXPECT_EQ(analysed.evaluate(form->holds, INT32_MAX - 6, 1), 0);
}

TEST(TritonAddresses, ARemainderIsAffineWithinOnePeriod) {
  const Analysed analysed(R"(
      %0 = "arith.addi"(%i, %as) : () -> tensor<8xi32>
      %1 = "arith.remsi"(%0, %bs) : () -> tensor<8xi32>)");
  const Affine* form = analysed.addresses.affine(analysed.op("arith.remsi").result());
  ASSERT_NE(form, nullptr);
  for (Index a = -9; a < 30; ++a) {
    for (Index b = -1; b < 20; ++b) {
      const bool holds = a >= 0 && b > 0 && a / b == (a + 7) / b;
      ASSERT_EQ(analysed.evaluate(form->holds, a, b), holds) << a << ' ' << b;
      EXPECT_TRUE(!holds || analysed.evaluate(form->base, a, b) == a % b);
    }
  }
}

TEST(TritonAddresses, AMaskHasBothEnds) {
  const Analysed analysed(R"(
      %0 = "arith.cmpi"(%i, %as) <{predicate = 4}> : () -> tensor<8xi1>
      %1 = "arith.cmpi"(%i, %bs) <{predicate = 3}> : () -> tensor<8xi1>
      %2 = "arith.andi"(%0, %1) : () -> tensor<8xi1>
      %3 = "arith.ori"(%0, %1) : () -> tensor<8xi1>)");
  const Box* box = analysed.addresses.box(analysed.op("arith.andi").result());
  ASSERT_NE(box, nullptr);
  EXPECT_EQ(analysed.evaluate(box->ranges.at(0).begin, 2, 5), 3);
  EXPECT_EQ(analysed.evaluate(box->ranges.at(0).end, 2, 5), 6);
  EXPECT_EQ(analysed.addresses.box(analysed.op("arith.ori").result()), nullptr);
}

TEST(TritonAddresses, ALoopCarriesOneOffsetForATensorOfPointers) {
  const Analysed analysed(R"(
      %0 = "tt.addptr"(%xs, %i) : () -> tensor<8x!tt.ptr<f32>>
      %1 = "scf.for"(%a, %b, %a, %0) ({ ^bb0(%n: i32, %p: tensor<8x!tt.ptr<f32>>):
        %2 = "tt.load"(%p) : () -> tensor<8xf32>
        %3 = "tt.addptr"(%p, %bs) : () -> tensor<8x!tt.ptr<f32>>
        "scf.yield"(%3) : () -> ()
      }) : () -> tensor<8x!tt.ptr<f32>>)");
  EXPECT_FALSE(analysed.op("scf.for").result()->type.is_tensor());
  const Affine* form = analysed.addresses.affine(analysed.op("tt.load").operand(0));
  ASSERT_NE(form, nullptr);
  EXPECT_TRUE(form->strides.at(0)->is(4));
}

TEST(TritonFusion, KeepsOnlyWhatIsReadTwice) {
  const Analysed analysed(R"(
      %0 = "tt.addptr"(%xs, %i) : () -> tensor<8x!tt.ptr<f32>>
      %1 = "tt.load"(%0) : () -> tensor<8xf32>
      %2 = "math.exp"(%1) : () -> tensor<8xf32>
      %3 = "arith.mulf"(%2, %2) : () -> tensor<8xf32>
      %4 = "math.log"(%2) : () -> tensor<8xf32>
      "tt.store"(%0, %3) : () -> ()
      %5 = "arith.negf"(%3) : () -> tensor<8xf32>
      "tt.store"(%0, %5) : () -> ())");
  const auto is_fused = [&](const char* name) { return analysed.fusion.is_fused(analysed.op(name).result()); };
  EXPECT_TRUE(is_fused("tt.addptr") && is_fused("math.exp") && is_fused("arith.negf"));
  EXPECT_FALSE(is_fused("arith.mulf"));
  EXPECT_FALSE(analysed.fusion.is_needed(analysed.op("math.log")));
  EXPECT_TRUE(analysed.fusion.can_stay_in_place(analysed.op("tt.load")));
}

TEST(TritonFusion, CopiesALoadThatOutlivesAStore) {
  const Analysed analysed(R"(
      %0 = "tt.addptr"(%xs, %i) : () -> tensor<8x!tt.ptr<f32>>
      %1 = "tt.load"(%0) : () -> tensor<8xf32>
      "tt.store"(%xs, %1) : () -> ()
      "tt.store"(%0, %1) : () -> ())");
  EXPECT_FALSE(analysed.fusion.can_stay_in_place(analysed.op("tt.load")));
}

}  // namespace
}  // namespace tegula::triton
