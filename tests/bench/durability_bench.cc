// What the log, a checkpoint and a recovery cost. The data goes under TMPDIR, so put that on a
// disk. Arguments: any of log, checkpoint and recovery.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <future>
#include <set>

#include "proto/wire/posix.h"
#include "tests/bench/compare.h"
#include "tests/bench/model.h"
#include "tests/support/process.h"

namespace gradserve {
namespace {

using client::Client;

// The mean, so that every checkpoint and sync counts.
double MeanStep(const Model& model, client::Session& session, double seconds) {
  double spent = 0;
  int steps = 0;
  for (; spent < seconds; ++steps) spent += SecondsOf([&] { model.Step(session); });
  return spent / steps;
}

// Bytes a second, overwriting a file and syncing it.
double DiskSpeed(const std::string& directory) {
  const Descriptor file = Descriptor::Open(directory + "/probe", O_WRONLY | O_CREAT, 0600).value();
  const std::vector<std::byte> block(16 << 20, std::byte{1});
  const auto write = [&] {
    for (size_t i = 0; i < 64; ++i)
      file.Write(i * block.size(), std::array{std::span(block)}).IgnoreError();
    fdatasync(*file);
  };
  write();
  return 64.0 * static_cast<double>(block.size()) / SecondsOf(write);
}

void MeasureLog(const std::string& size, double slice) {
  const Model model(size);
  const ServerProcess server;
  const Client client = Client::Connect(server.address()).value();
  const std::array names = {"CHECKPOINT", "LOG", "FSYNC"};
  std::vector<std::unique_ptr<client::Session>> sessions;
  for (const std::string name : names) {
    sessions.push_back(model.Open(server.address(), "durability: DURABILITY_" + name, name));
    MeanStep(model, *sessions.back(), slice);  // Until the files have their full size.
  }
  std::array<std::vector<double>, 3> seconds;
  std::array<std::vector<double>, 3> ratios;
  for (int round = 0; round < 5; ++round) {
    for (size_t i = 0; i < names.size(); ++i) {
      // So that one contender's writes do not slow the next.
      for (const char* name : names) client.Checkpoint(name).IgnoreError();
      seconds[i].push_back(MeanStep(model, *sessions[i], slice));
      ratios[i].push_back(seconds[i].back() / seconds[0].back());
    }
  }
  const double bytes = static_cast<double>(model.gradient.size()) * sizeof(float);
  std::printf("%14s %14.1f %10.1f %6.2fx %11.1f %6.2fx %10.0f %10.0f\n", size.c_str(),
              Median(seconds[0]) * 1e6, Median(seconds[1]) * 1e6, Median(ratios[1]),
              Median(seconds[2]) * 1e6, Median(ratios[2]), bytes / Median(seconds[1]) / 1e6,
              DiskSpeed(server.data_directory()) / 1e6);
  std::fflush(stdout);
}

// 1 GiB of parameters and accumulators, in 86 tensors.
constexpr const char* kGibibyte = "1048576x86";

void MeasureCheckpoint(const char* settings, size_t tensors_per_step) {
  const Model model(kGibibyte);
  const ServerProcess server;
  const auto session = model.Open(server.address(), settings);
  size_t next = 0;
  const auto step = [&] {
    next = (next + tensors_per_step) % model.gradients.size();
    if (!session
             ->StepInto(std::span(model.gradients).subspan(next, tensors_per_step),
                        std::span(model.parameters).subspan(next, tensors_per_step))
             .ok()) {
      std::abort();
    }
  };
  std::vector<double> usual;
  std::vector<double> slowest_without;
  std::vector<double> slowest_with;
  const Client client = Client::Connect(server.address()).value();
  for (int round = 0; round < 5; ++round) {
    step();
    auto saving =
        std::async(std::launch::async, [&] { return client.Checkpoint("bench").value(); });
    std::vector<double> during;
    while (saving.wait_for(Seconds(0)) != std::future_status::ready)
      during.push_back(SecondsOf(step));
    // As many steps again, up to as many as the log takes before it calls for a checkpoint itself.
    std::vector<double> after(
        std::min(during.size(), 2 * model.gradients.size() / tensors_per_step));
    client.Checkpoint("bench").IgnoreError();
    for (double& seconds : after) seconds = SecondsOf(step);
    usual.push_back(Median(after));
    slowest_without.push_back(std::ranges::max(after));
    slowest_with.push_back(std::ranges::max(during));
  }
  std::printf("%10s %10zu Mi %12.1f %16.1f %16.1f %12.1f\n",
              settings[0] == 0 ? "log" : "checkpoint", tensors_per_step, Median(usual) * 1e3,
              Median(slowest_without) * 1e3, Median(slowest_with) * 1e3,
              std::ranges::max(slowest_with) * 1e3);
  std::fflush(stdout);
}

// Reads every file, and returns their size. With `evict`, only drops them from the page cache.
double VisitFiles(const std::string& directory, bool evict) {
  double bytes = 0;
  std::vector<char> buffer(1 << 20);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (!entry.is_regular_file()) continue;
    const Descriptor file = Descriptor::Open(entry.path(), O_RDONLY).value();
    bytes += static_cast<double>(entry.file_size());
    if (evict) {
      fdatasync(*file);
      posix_fadvise(*file, 0, 0, POSIX_FADV_DONTNEED);
    }
    while (!evict && read(*file, buffer.data(), buffer.size()) > 0) {
    }
  }
  return bytes;
}

// The store holds one checkpoint and `steps` of log, so recovery needs every byte of it.
void MeasureRecovery(const std::string& size, int steps) {
  const Model model(size);
  ServerProcess server;
  const auto session = model.Open(server.address(), "durability: DURABILITY_FSYNC");
  for (int step = 0; step < steps; ++step) model.Step(*session);
  const std::string& directory = server.data_directory();
  std::printf("%14s %6d %8.0f", size.c_str(), steps, VisitFiles(directory, false) / 1e6);
  for (const bool cold : {true, false}) {
    std::vector<double> reading;
    std::vector<double> recovering;
    for (int round = 0; round < 5; ++round) {
      server.Kill();
      VisitFiles(directory, cold);
      reading.push_back(SecondsOf([&] { VisitFiles(directory, false); }));
      VisitFiles(directory, cold);
      recovering.push_back(SecondsOf([&] { server.Start(); }));
    }
    std::printf(" %10.0f %10.0f %6.2fx", Median(reading) * 1e3, Median(recovering) * 1e3,
                Median(recovering) / Median(reading));
  }
  std::printf("\n");
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) {
  using namespace gradserve;
  const std::set<std::string> parts(argv + 1, argv + argc);
  if (parts.empty() || parts.contains("log")) {
    std::printf("%14s %14s %18s %19s %10s %10s\n", "parameters", "unlogged (us)", "log (us)",
                "fsync (us)", "log MB/s", "disk MB/s");
    for (const char* size : {"1024", "65536", "1048576"}) MeasureLog(size, 1.2);
    MeasureLog("26214400", 3);
  }
  if (parts.empty() || parts.contains("checkpoint")) {
    std::printf("\nSteps during a checkpoint of 1 GiB, in ms\n%10s %13s %12s %16s %16s %12s\n",
                "durability", "a step", "usual", "slowest without", "slowest during", "worst of 5");
    for (const char* settings : {kUnlogged, ""}) {
      for (const size_t tensors : {1, 86}) MeasureCheckpoint(settings, tensors);
    }
  }
  if (parts.empty() || parts.contains("recovery")) {
    std::printf("\nFrom starting the server until it listens, against reading its files, in ms\n");
    std::printf("%14s %6s %8s %10s %18s %10s %18s\n", "parameters", "steps", "MB", "read cold",
                "recover", "read warm", "recover");
    MeasureRecovery("26214400", 5);
    MeasureRecovery(kGibibyte, 0);
    MeasureRecovery(kGibibyte, 5);
  }
}
