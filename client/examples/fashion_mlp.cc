// A worker that trains an MLP on Fashion-MNIST. Start any number of them against one server.
//   fashion_mlp HOST:PORT WORKER_NUMBER [DATA_DIRECTORY]
#include <chrono>
#include <cstdio>

#include "client/cpp/client.h"
#include "client/examples/mlp.h"
#include "proto/wire/status.h"

namespace example {
namespace {

using gradserve::Input;
using gradserve::Output;
using gradserve::client::Client;

constexpr uint64_t kSteps = 4000;  // Of all workers together.
constexpr uint64_t kReportEvery = 500;
constexpr int kBatch = 128;
constexpr double kRate = 2e-3;

absl::Status Train(const std::string& address, int worker, const std::string& directory) {
  const Dataset train = Load(directory, "train", 60'000);
  const Dataset test = Load(directory, "t10k", 10'000);
  std::mt19937 random(worker);
  Mlp model;
  Mlp gradient;
  model.Randomize(random);
  const auto parameters = model.Views<Output>();
  const auto gradients = gradient.Views<Input>();

  // The first worker to arrive creates the session. The others join it and take its values.
  gradserve::client::OpenOptions open{.parameters = model.Views<Input>()};
  open.settings.mutable_optimizer()->mutable_adam()->set_lr(kRate);
  GS_ASSIGN_OR_RETURN(const Client client, Client::Connect(address));
  GS_ASSIGN_OR_RETURN(const auto session, client.Open("fashion-mlp", open));
  GS_RETURN_IF_ERROR(session->PullInto(parameters));

  const auto start = std::chrono::steady_clock::now();
  std::vector<int> rows(kBatch);
  std::uniform_int_distribution<int> any_row(0, static_cast<int>(train.labels.size()) - 1);
  while (session->step() < kSteps) {
    const uint64_t before = session->step();
    for (int& row : rows) row = any_row(random);
    gradserve::client::StepOptions step{.loss = model.Backward(train, rows, gradient)};
    step.set.emplace().mutable_optimizer()->mutable_adam()->set_lr(
        kRate * (1 - static_cast<double>(before) / kSteps));
    GS_RETURN_IF_ERROR(session->StepInto(gradients, parameters, step));

    if (session->step() / kReportEvery == before / kReportEvery) continue;
    const gradserve::Seconds elapsed = std::chrono::steady_clock::now() - start;
    std::printf("worker %d  step %4lu/%lu  %4.1f s  loss %.3f  test accuracy %.2f%%\n", worker,
                session->step(), kSteps, elapsed.count(), *step.loss, 100 * model.Accuracy(test));
    std::fflush(stdout);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: fashion_mlp HOST:PORT WORKER_NUMBER [DATA]");
  const absl::Status status = example::Train(
      argv[1], std::stoi(argv[2]), argc > 3 ? argv[3] : "/usr/share/datasets/fashion-mnist");
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
