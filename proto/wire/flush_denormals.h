// The floating-point mode that gives every machine the same speed and the same bits.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace gradserve {

// While it lives, this thread reads and writes denormal floats as zero. A decaying average passes
// through them, and many processors take a hundred times as long on one.
class FlushDenormals {
 public:
  // Setting the mode is slow, so one inside another leaves it alone.
  FlushDenormals() : saved_(Mode()) {
    if (changes_mode()) SetMode(saved_ | kFlush);
  }
  ~FlushDenormals() {
    if (changes_mode()) SetMode(saved_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero
  static uint64_t Mode() { return _mm_getcsr(); }
  static void SetMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;  // FPCR.FZ
  static uint64_t Mode() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "gradserve runs on x86-64 and AArch64"
#endif

  bool changes_mode() const { return (saved_ & kFlush) != kFlush; }

  uint64_t saved_;
};

}  // namespace gradserve
