#include "core/launcher.h"

namespace tegula {
namespace {

thread_local Target* override_target = nullptr;

}  // namespace

TargetOverride::TargetOverride(Target* target) : previous_(override_target) { override_target = target; }

TargetOverride::~TargetOverride() { override_target = previous_; }

Target* TargetOverride::current() { return override_target; }

}  // namespace tegula
