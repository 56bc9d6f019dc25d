// libtegula defines a symbol named after the build id, and every other library refers to it. The dynamic loader then
// refuses a library from another build, before any of its code has run.

#include "core/api.h"

extern "C" TEGULA_API const char TEGULA_BUILD_SYMBOL;

#ifdef TEGULA_DEFINE_BUILD_SYMBOL
const char TEGULA_BUILD_SYMBOL = 0;
#else
__attribute__((used)) static const char* const kRequiredBuild = &TEGULA_BUILD_SYMBOL;
#endif
