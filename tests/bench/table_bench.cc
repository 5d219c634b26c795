// A table on one core, with no network: 4,096 random rows of 64 with AdaGrad, from summing repeated
// keys to the update. Arguments: numbers of rows. 20 million need 11 GB.
// With the argument "timer", it is a timer for sparse_bench.py.
#include <cstdio>

#include "server/state/table.h"
#include "tests/bench/compare.h"
#include "tests/support/optimizers.h"

namespace gradserve {
namespace {

constexpr size_t kDim = 64;
constexpr size_t kBatch = 4096;

class Filled {
 public:
  explicit Filled(size_t rows) : rows_(rows) {
    const std::vector<float> gradient(kBatch * kDim, 0.25);
    payload_.Append(std::as_bytes(std::span(gradient)));
    for (size_t start = 0; start < rows; start += kBatch) {
      for (size_t i = 0; i < kBatch; ++i) keys_[i] = MixBits(std::min(start + i, rows - 1));
      growing_.push_back(SecondsOf([&] { Push(); }));
    }
  }

  void Step() {
    for (uint64_t& key : keys_) key = MixBits((MixBits(++drawn_) >> 32) * rows_ >> 32);
    Push();
  }

  void Report(const Timing& timing) const {
    const double extra =
        static_cast<double>(table_.bytes()) / static_cast<double>(rows_) - 2 * kDim * sizeof(float);
    std::printf("%12zu %14.1f %13.2fx %18.1f %12.2f %12.2f\n", rows_, kBatch / timing.seconds / 1e6,
                timing.ratio, extra, Median(growing_) * 1e3, std::ranges::max(growing_) * 1e3);
  }

 private:
  void Push() {
    const TablePlan plan =
        table_.Plan(SummedRows(keys_, kDim, payload_, 0), TablePlan::Kind::kGradients).value();
    Reservation reservation = memory_.Reserve(plan.growth_bytes).value();
    table_.Apply(plan, *rule_, {}, reservation);
  }

  const size_t rows_;
  MemoryBudget memory_{SIZE_MAX / 2};
  v1::Optimizer optimizer_ = Parse<v1::Optimizer>("adagrad {}");
  const std::shared_ptr<const Rule> rule_ = Rule::Make(optimizer_).value();
  Table table_{Parse<v1::Table>("dim: 64 init: INIT_NORMAL scale: 1"), *rule_, memory_};
  Payload payload_{kBatch * kDim, *memory_.TryReserve(kBatch* kDim * sizeof(float))};
  std::vector<uint64_t> keys_ = std::vector<uint64_t>(kBatch);
  uint64_t drawn_ = 0;
  std::vector<double> growing_;
};

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) {
  using namespace gradserve;
  std::vector<std::string> sizes(argv + 1, argv + argc);
  if (sizes == std::vector<std::string>{"timer"}) {
    Filled table(2'000'000);
    ServeTimer([&] { table.Step(); });
    return 0;
  }
  if (sizes.empty()) sizes = {"2000000", "20000000"};
  std::vector<std::unique_ptr<Filled>> tables;
  std::vector<std::function<void()>> steps;
  for (const std::string& size : sizes) {
    tables.push_back(std::make_unique<Filled>(std::stoull(size)));
    steps.emplace_back([table = tables.back().get()] { table->Step(); });
  }
  const std::vector<Timing> timings = Compare(steps, /*rounds=*/11, /*slice=*/0.1);
  std::printf("%12s %14s %14s %18s %12s %12s\n", "rows", "10^6 rows/s", "time / first",
              "bytes past floats", "adding (ms)", "slowest");
  for (size_t i = 0; i < tables.size(); ++i) tables[i]->Report(timings[i]);
}
