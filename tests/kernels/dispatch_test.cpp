// How a call finds its kernel: by target, and then by instruction set.

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/launcher.h"

namespace tegula::test {
namespace {

struct Params {
  std::string* ran_on;
};

#define TEGULA_NAMING_LAUNCHER(set, ...) [](const Params& params) { *params.ran_on = #set; },
constexpr Kernel<Params> kKernel = {"probe", {TEGULA_FOR_EACH_ISA(TEGULA_NAMING_LAUNCHER, )}};

class MockTarget : public Target {
 public:
  explicit MockTarget(const char* name) : name_(name) {}

  void launch(std::string_view kernel, const void* params) override {
    if (kernel != "probe") throw std::runtime_error("no such kernel");
    *static_cast<const Params*>(params)->ran_on = name_;
  }

 private:
  const char* name_;
};

std::string where_it_runs(const Kernel<Params>& kernel = kKernel) {
  std::string place;
  kernel({&place});
  return place;
}

std::string refusal_of(void (*function)()) {
  try {
    function();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "nothing was refused";
}

TEST(Isa, SelectingASetPicksItsLauncher) {
  const Isa before = active_isa();
  ASSERT_FALSE(supported_isas().empty());
  for (const Isa isa : supported_isas()) {
    select_isa(name_of(isa));
    EXPECT_EQ(active_isa(), isa);
    EXPECT_EQ(where_it_runs(), name_of(isa));
  }
  select_isa(name_of(before));
}

TEST(Isa, AnUnknownSetIsRefusedWithTheChoices) {
  const Isa before = active_isa();
  const std::string message = refusal_of([] { select_isa("mmx"); });
  EXPECT_TRUE(message.ends_with("got 'mmx'")) << message;
  for (const Isa isa : supported_isas()) EXPECT_NE(message.find(name_of(isa)), std::string::npos) << message;
  EXPECT_EQ(active_isa(), before);
}

TEST(Isa, ASetThatTheCpuLacksIsRefused) {
  if (supported_isas().size() == static_cast<std::size_t>(Isa::count)) GTEST_SKIP() << "this CPU runs every set";
  EXPECT_THROW(select_isa(name_of(static_cast<Isa>(supported_isas().size()))), std::invalid_argument);
}

TEST(TargetOverride, NestsAndIsUndone) {
  MockTarget first("first");
  MockTarget second("second");
  {
    const TargetOverride outer(&first);
    EXPECT_EQ(where_it_runs(), "first");
    {
      const TargetOverride inner(&second);
      EXPECT_EQ(where_it_runs(), "second");
      const TargetOverride cpu(nullptr);
      EXPECT_EQ(where_it_runs(), name_of(active_isa()));
    }
    EXPECT_EQ(where_it_runs(), "first");
  }
  EXPECT_EQ(where_it_runs(), name_of(active_isa()));
}

TEST(TargetOverride, LeavesOtherThreadsAlone) {
  MockTarget target("mock");
  const TargetOverride override(&target);
  std::thread([] { EXPECT_EQ(where_it_runs(), name_of(active_isa())); }).join();
}

TEST(TargetOverride, DoesNotFallBackWhenTheTargetLacksAKernel) {
  MockTarget target("mock");
  const TargetOverride override(&target);
  EXPECT_THROW(where_it_runs({"other", kKernel.cpu}), std::runtime_error);
}

TEST(Refuse, NamesOperatorArgumentRequirementAndValue) {
  EXPECT_EQ(refusal_of([] { refuse("linear", "bias", "[4]", "[5]"); }), "tegula.linear: bias must be [4], got [5]");
}

}  // namespace
}  // namespace tegula::test
