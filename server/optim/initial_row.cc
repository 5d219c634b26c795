#include "server/optim/initial_row.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "proto/wire/rows.h"

namespace gradserve {
namespace {

// In (0, 1), from the low 23 bits.
float Unit(uint64_t bits) {
  return (static_cast<float>(static_cast<int32_t>(bits & 0x7fffff)) + 0.5F) * 0x1p-23F;
}

// These two are series, because libm's functions differ between machines and do not vectorize.

float Log(float x) {
  const auto bits = std::bit_cast<int32_t>(x);
  const int32_t exponent = (bits - std::bit_cast<int32_t>(0.75F)) >> 23;
  const auto mantissa = std::bit_cast<float>(bits - exponent * (1 << 23));  // In [0.75, 1.5).
  const float t = (mantissa - 1) / (mantissa + 1);
  const float s = t * t;
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> +
         2 * t * (1 + s * (1.0F / 3 + s * (1.0F / 5 + s * (1.0F / 7))));
}

// For |x| up to π/2.
float Sin(float x) {
  const float s = x * x;
  return x * (1 + s * (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 + s * (1.0F / 362880)))));
}

}  // namespace

void InitialRow(const v1::Table& table, uint64_t key, float* row, Isa isa) {
  const size_t dim = table.dim();
  if (table.init() == v1::INIT_ZEROS) return void(std::fill_n(row, dim, 0));
  const auto fill = [&](auto draw) {
    Vectorized(isa, [=, scale = static_cast<float>(table.scale()),
                     stream = MixBits(MixBits(table.seed()) ^ key)] {
      const float factor = scale;
      const uint64_t start = stream;
      for (size_t i = 0; i < dim; ++i) {
        row[i] = factor * draw(MixBits(start + (i + 1) * 0x9e3779b97f4a7c15));
      }
    });
  };
  if (table.init() == v1::INIT_UNIFORM)
    return fill([](uint64_t bits) { return 2 * Unit(bits) - 1; });
  // Box and Muller's method.
  fill([](uint64_t bits) {
    return std::sqrt(-2 * Log(Unit(bits))) *
           Sin(std::numbers::pi_v<float> * (Unit(bits >> 32) - 0.5F));
  });
}

}  // namespace gradserve
