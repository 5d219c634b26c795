// Runs one loop on the best instruction set that the processor has.
#pragma once

#include <string_view>
#include <vector>

namespace gradserve {

enum class Isa { kPortable, kAvx2, kAvx512 };

// The instruction sets that this processor runs, best last.
const std::vector<Isa>& SupportedIsas();
inline Isa BestIsa() { return SupportedIsas().back(); }
std::string_view IsaName(Isa isa);

namespace isa_internal {

// `flatten` inlines the loop, so the compiler vectorizes it once for each target.
[[gnu::flatten, gnu::noinline]] auto RunPortable(const auto& loop) { return loop(); }

#ifdef __x86_64__
[[gnu::flatten, gnu::target("avx2")]] auto RunAvx2(const auto& loop) { return loop(); }
[[gnu::flatten, gnu::target("avx512f,avx512vl,avx512dq,avx512bw")]] auto RunAvx512(
    const auto& loop) {
  return loop();
}
#endif

}  // namespace isa_internal

// Calls `loop()` compiled for `isa`. IEEE arithmetic gives the same bits on each, because the build
// forbids fused multiply-add and reordering.
auto Vectorized([[maybe_unused]] Isa isa, const auto& loop) {
#ifdef __x86_64__
  if (isa == Isa::kAvx512) return isa_internal::RunAvx512(loop);
  if (isa == Isa::kAvx2) return isa_internal::RunAvx2(loop);
#endif
  return isa_internal::RunPortable(loop);
}

}  // namespace gradserve

// Precedes a loop whose iterations touch separate elements, though its arrays may be the same.
#ifdef __clang__
#define GS_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define GS_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif
