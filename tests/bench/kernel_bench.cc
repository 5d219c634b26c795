// Each rule on one core, against a loop that only reads and writes the same memory.
// With a rule and a size as arguments, it is a timer for rule_bench.py.
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "server/optim/rule.h"
#include "tests/bench/compare.h"
#include "tests/support/optimizers.h"

namespace gradserve {
namespace {

constexpr size_t kLargest = 25 << 20;

// On huge pages, as in the server.
float* Allocate() {
  void* memory = std::aligned_alloc(2 << 20, kLargest * sizeof(float));
  madvise(memory, kLargest * sizeof(float), MADV_HUGEPAGE);
  return static_cast<float*>(memory);
}

template <size_t... Index>
void Touch(const float* gradient, std::array<float*, 4> arrays, size_t count) {
  Vectorized(BestIsa(), [=] {
    const std::array<float*, 4> local = arrays;
    GS_INDEPENDENT_ITERATIONS
    for (size_t i = 0; i < count; ++i) {
      const float g = gradient[i];
      ((local[Index][i] += g * g), ...);
    }
  });
}

constexpr std::array kTouch = {Touch<0>, Touch<0, 1>, Touch<0, 1, 2>, Touch<0, 1, 2, 3>};

// Sets `used` to the number of accumulators.
Operands Prepare(const Rule& rule, const float* gradient, const std::array<float*, 4>& arrays,
                 size_t count, size_t& used) {
  Operands operands{
      .count = count, .gradient = gradient, .parameter = {arrays[0], arrays[0]}, .row_width = 64};
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (!rule.accumulators()[slot]) continue;
    ++used;
    operands.slots[slot] = {arrays[used], arrays[used]};
  }
  for (float* array : arrays) std::fill_n(array, count, 1);
  return operands;
}

std::shared_ptr<const Rule> RuleOf(const char* text) {
  auto optimizer = Parse<v1::Optimizer>(text);
  return Rule::Make(optimizer).value();
}

void Measure(const Variant& variant, const float* gradient, const std::array<float*, 4>& arrays,
             size_t count) {
  const std::shared_ptr<const Rule> rule = RuleOf(variant.optimizer);
  size_t used = 0;
  const Operands operands = Prepare(*rule, gradient, arrays, count, used);
  // Small sizes repeat, so that reading the clock does not count.
  const size_t repeats = std::max<size_t>(1, (1 << 16) / count);
  const auto repeated = [repeats](auto body) {
    return [=] {
      for (size_t i = 0; i < repeats; ++i) body();
    };
  };
  const std::vector<Timing> timings =
      Compare({repeated([&] { kTouch[used](gradient, arrays, count); }),
               repeated([&] { rule->Update(operands); })},
              /*rounds=*/5, /*slice=*/0.02);
  std::printf("  %6.2f %5.2fx", static_cast<double>(count * repeats) / timings[1].seconds / 1e9,
              timings[1].ratio);
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) {
  using namespace gradserve;
  float* gradient = Allocate();
  const std::array arrays = {Allocate(), Allocate(), Allocate(), Allocate()};
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  const size_t largest = argc == 3 ? std::stoull(argv[2]) : kLargest;
  std::generate_n(gradient, largest, [&] { return normal(random); });
  if (argc == 3) {
    const std::shared_ptr<const Rule> rule = RuleOf(argv[1]);
    size_t used = 0;
    const Operands operands = Prepare(*rule, gradient, arrays, largest, used);
    ServeTimer([&] { rule->Update(operands); });
    return 0;
  }

  std::printf("%s kernels: 10^9 parameters a second, and time as a ratio to the touching loop\n",
              IsaName(BestIsa()).data());
  std::printf("%-18s%15s%15s%15s%15s\n", "rule", "1 Ki", "64 Ki", "1 Mi", "25 Mi");
  for (const Variant& variant : kVariants) {
    if (variant.name == std::string_view("assign")) continue;
    std::printf("%-18s", variant.name);
    for (const size_t count : {size_t{1} << 10, size_t{1} << 16, size_t{1} << 20, kLargest}) {
      Measure(variant, gradient, arrays, count);
    }
    std::printf("\n");
  }
}
