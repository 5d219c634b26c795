#include "client/cli/trainer/fit.h"

#include <unistd.h>

#include <chrono>
#include <future>
#include <iostream>

#include "absl/strings/str_format.h"
#include "client/cli/trainer/model_session.h"
#include "client/cli/trainer/recipe.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"

namespace gradserve::trainer {
namespace {

using Clock = std::chrono::steady_clock;

// A regression that is this many deviations off has diverged.
constexpr float kLargestError = 1e6;

// Small files need many passes to make enough steps, and large ones few.
size_t DefaultPasses(size_t rows, size_t batch) {
  constexpr size_t kFewestSteps = 1000;
  return std::max(std::clamp<size_t>(300'000 / rows, 1, 5) + 1,
                  (kFewestSteps * batch + rows - 1) / rows);
}

// Adds up the workers' losses, and shows them on stderr. Thread-safe.
class Meter {
 public:
  Meter(const Fitted& fitted, size_t rows) : fitted_(fitted), rows_(rows) {}

  void Add(const Tally& batch) {
    const std::lock_guard lock(mutex_);
    recent_.Add(batch);
    done_ += batch.rows;
    const size_t total = rows_ * fitted_.passes;
    if (done_ + rows_ > total) last_pass_.Add(batch);
    const Clock::time_point now = Clock::now();
    if (now - shown_ < Seconds(terminal_ ? 0.1 : 2) && done_ < total) return;
    const double speed =
        static_cast<double>(recent_.rows) / Seconds(now - std::exchange(shown_, now)).count();
    std::cerr << absl::StrFormat("%s: %3d%%, pass %d of %d, loss %-8.4g %9.0f rows/s%s",
                                 fitted_.optimizer, 100 * done_ / total, (done_ - 1) / rows_ + 1,
                                 fitted_.passes, recent_.mean_loss(), speed,
                                 terminal_ && done_ < total ? "\r" : "\n");
    recent_ = {};
  }

  const Tally& last_pass() const { return last_pass_; }

 private:
  const Fitted& fitted_;
  const size_t rows_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::mutex mutex_;
  Clock::time_point shown_ = Clock::now();
  size_t done_ = 0;
  Tally recent_;
  Tally last_pass_;
};

// What the workers share.
struct Job {
  const ModelSession& model;
  const Recipe& recipe;
  const Objective& objective;
  const std::vector<uint32_t> classes;
  Dealer dealer;
  Meter meter;
  const bool spare_cores;
};

absl::Status FetchWeights(client::Session& session, Batch& batch) {
  return session.LookupInto(std::array{Lookup{kWeightsTable, batch.keys(), batch.weights()}});
}

struct Loaded {
  absl::Status Load(Dealer& dealer) {
    GS_RETURN_IF_ERROR(dealer.Next(hand));
    batch.Load(hand.examples);
    return absl::OkStatus();
  }

  Batch batch;
  Dealer::Hand hand;
};

// One trip a step: it pushes a batch's gradient, and brings back the next batch's weights.
// Meanwhile the batch after that is loaded. OUT_OF_RANGE if the model diverges.
absl::Status Work(client::Session& session, Job& job) {
  const ModelSpec& spec = job.model.spec;
  std::vector<Loaded> loaded(2, {Batch(job.model.scaling, spec.outputs())});
  for (Loaded& each : loaded) GS_RETURN_IF_ERROR(each.Load(job.dealer));
  GS_RETURN_IF_ERROR(FetchWeights(session, loaded[0].batch));
  std::vector<uint64_t> keys;
  std::vector<float> gradient;
  for (size_t turn = 0; !loaded[turn].hand.examples.empty(); turn = 1 - turn) {
    auto& [batch, hand] = loaded[turn];
    Matrix errors = batch.Scores();
    const Tally tally = job.objective.Compare(hand.examples, job.classes, errors);
    if (session.diverged() || !(errors.array().abs() < kLargestError).all())
      return absl::OutOfRangeError("diverged");
    batch.Gradient(errors, job.recipe.penalty(), 1 / static_cast<float>(spec.batch), gradient);
    keys.assign(batch.keys().begin(), batch.keys().end());
    const std::array pushed = {Rows{kWeightsTable, keys, gradient}};
    Batch& next = loaded[1 - turn].batch;
    const std::array wanted = {Lookup{kWeightsTable, next.keys(), next.weights()}};
    const client::StepOptions step{
        .loss = tally.mean_loss(),
        .weight = tally.rows,
        .set = job.recipe.ChangeAt(hand.number, job.dealer.hands(), session.step()),
        .rows = pushed,
        .lookups = wanted};

    const bool worth_a_thread = job.spare_cores && batch.values() > 8192;
    auto loading = std::async(worth_a_thread ? std::launch::async : std::launch::deferred,
                              &Loaded::Load, &loaded[turn], std::ref(job.dealer));
    GS_RETURN_IF_ERROR(session.StepInto({}, {}, step));
    GS_RETURN_IF_ERROR(loading.get());
    job.meter.Add(tally);
  }
  return absl::OkStatus();
}

absl::Status RunWorkers(const client::Client& client, Job& job, size_t workers) {
  const auto run = [&]() -> absl::Status {
    const auto session = client.Open(job.model.session->name());
    absl::Status status = session.ok() ? Work(**session, job) : session.status();
    if (!status.ok()) job.dealer.Stop();
    return status;
  };
  std::vector<std::future<absl::Status>> running(workers);
  for (auto& worker : running) worker = std::async(std::launch::async, run);
  absl::Status status;
  for (auto& worker : running) status.Update(worker.get());
  return status;
}

absl::StatusOr<Tally> Test(const ModelSession& model, const Objective& objective,
                           const Dataset& data) {
  const std::vector<uint32_t> classes = objective.ClassesOf(data.held_out_labels());
  Dealer dealer(data.test, model.spec.outputs() == 1 ? 1024 : 128, 1, std::nullopt);
  Batch batch(model.scaling, model.spec.outputs());
  Dealer::Hand hand;
  Tally tally;
  for (size_t left = dealer.hands(); left > 0; --left) {
    GS_RETURN_IF_ERROR(dealer.Next(hand));
    batch.Load(hand.examples);
    GS_RETURN_IF_ERROR(FetchWeights(*model.session, batch));
    Matrix scores = batch.Scores();
    tally.Add(objective.Compare(hand.examples, classes, scores));
  }
  return tally;
}

}  // namespace

absl::StatusOr<Fitted> Fit(const client::Client& client, const std::string& session,
                           const v1::Optimizer& rule, Dataset& data, const Options& options) {
  const Clock::time_point start = Clock::now();
  GS_ASSIGN_OR_RETURN(const ModelSession model,
                      ModelSession::Open(client, session, rule, data, options));
  const Recipe recipe(rule, options, model.spec, model.scaling.mean_square_norm);
  const Objective objective(model.spec);
  const size_t rows = data.train.rows();
  Fitted fitted{model.spec, RuleName(rule), recipe.rate(),
                std::min(options.batch.value_or(model.spec.batch), rows)};
  fitted.passes = options.passes.value_or(DefaultPasses(rows, fitted.batch));
  Job job{model,
          recipe,
          objective,
          objective.ClassesOf(data.labels),
          {data.train, fitted.batch, fitted.passes, options.seed},
          {fitted, rows},
          options.workers < std::thread::hardware_concurrency()};
  fitted.steps = job.dealer.hands();
  const absl::Status status = RunWorkers(client, job, options.workers);
  fitted.seconds = Seconds(Clock::now() - start).count();
  fitted.diverged = absl::IsOutOfRange(status);
  if (fitted.diverged) return fitted;
  GS_RETURN_IF_ERROR(status);
  fitted.train = job.meter.last_pass();
  GS_ASSIGN_OR_RETURN(fitted.test, Test(model, objective, data));
  if (options.l1 != 0) {
    GS_ASSIGN_OR_RETURN(fitted.nonzero_weights, model.CountNonzeroWeights(data.vocabulary));
  }
  return fitted;
}

}  // namespace gradserve::trainer
