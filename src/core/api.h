#pragma once

// Symbols are hidden unless they carry this mark.
#define TEGULA_API __attribute__((visibility("default")))

// For the small functions that a kernel's inner loop is made of, where a call would spill every register.
#define TEGULA_INLINE inline __attribute__((always_inline))

// Loops over registers must be unrolled, or their arrays live in memory.
#define TEGULA_UNROLL _Pragma("GCC unroll 32")
