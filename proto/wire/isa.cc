#include "proto/wire/isa.h"

namespace gradserve {

const std::vector<Isa>& SupportedIsas() {
  static const std::vector<Isa> supported = [] {
    std::vector<Isa> isas = {Isa::kPortable};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) isas.push_back(Isa::kAvx2);
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw")) {
      isas.push_back(Isa::kAvx512);
    }
#endif
    return isas;
  }();
  return supported;
}

std::string_view IsaName(Isa isa) {
  switch (isa) {
    case Isa::kAvx512:
      return "AVX-512";
    case Isa::kAvx2:
      return "AVX2";
    case Isa::kPortable:
      break;
  }
  return "portable";
}

}  // namespace gradserve
