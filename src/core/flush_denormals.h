#pragma once

#include <cstdint>

namespace tegula {

// While it lives, this thread treats fp32 denormals as zero. A decaying state passes through them, and some CPUs take
// a hundred cycles over each operation that meets one.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool flushes = true) : saved_(read()) {
    write(flushes ? saved_ | kFlushBits : saved_ & ~kFlushBits);
  }
  ~FlushDenormals() { write(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#ifdef __x86_64__
  using Control = std::uint32_t;
  static constexpr Control kFlushBits = 0x8040;  // MXCSR: flush to zero, and denormals are zero
  static Control read() { return __builtin_ia32_stmxcsr(); }
  static void write(Control control) { __builtin_ia32_ldmxcsr(control); }
#else
  using Control = std::uint64_t;
  static constexpr Control kFlushBits = Control{1} << 24;  // FPCR.FZ
  static Control read() {
    Control control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(Control control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
#endif

  Control saved_;
};

}  // namespace tegula
