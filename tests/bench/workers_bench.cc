// A slow worker under full sync and under a quorum; then many workers, and many sessions.
// Arguments: any of quorum, async, sync and sessions.
#include <sys/resource.h>

#include <atomic>
#include <cstdio>
#include <latch>
#include <set>
#include <thread>

#include "tests/bench/compare.h"
#include "tests/bench/model.h"
#include "tests/support/process.h"

namespace gradserve {
namespace {

struct Load {
  double pushes;  // A second, as is `rounds`.
  double rounds;
  size_t threads;
  size_t peak_bytes;
};

// Each worker is a thread with its own connection. `compute(worker)` is how long it sleeps a step.
Load Run(int workers, bool own_sessions, const std::string& settings,
         const std::function<Seconds(int)>& compute) {
  const ServerProcess server;
  std::atomic<bool> stop = false;
  std::atomic<uint64_t> pushes = 0;
  std::atomic<uint64_t> rounds = 0;
  std::latch opened(workers + 1);
  std::vector<std::jthread> threads;
  threads.reserve(workers);
  for (int worker = 0; worker < workers; ++worker) {
    threads.emplace_back([&, worker] {
      const Model model("1024");
      const auto session =
          model.Open(server.address(), settings, std::to_string(own_sessions ? worker : 0));
      opened.arrive_and_wait();
      for (; !stop; ++pushes) {
        std::this_thread::sleep_for(compute(worker));
        model.Step(*session);
        if (worker == 0) rounds = session->step();
      }
    });
  }
  opened.arrive_and_wait();
  std::this_thread::sleep_for(Seconds(1));
  const uint64_t pushes_before = pushes;
  const uint64_t rounds_before = rounds;
  const double seconds = SecondsOf([] { std::this_thread::sleep_for(Seconds(3)); });
  const Load load{static_cast<double>(pushes - pushes_before) / seconds,
                  static_cast<double>(rounds - rounds_before) / seconds, server.Threads(),
                  server.PeakBytes()};
  stop = true;
  return load;
}

void MeasureQuorum() {
  const auto compute = [](int worker) { return Seconds(worker == 3 ? 0.1 : 0.02); };
  const double full = Run(4, false, "mode { sync { workers: 4 } }", compute).rounds;
  const double quorum = Run(4, false, "mode { sync { workers: 4 quorum: 3 } }", compute).rounds;
  std::printf("Three workers at 20 ms a step and one at 100 ms, in rounds a second\n");
  std::printf("full sync %.1f, quorum 3 %.1f: %.2fx\n\n", full, quorum, quorum / full);
}

void MeasureScale(const char* what, bool own_sessions, bool sync,
                  std::initializer_list<int> counts) {
  std::vector<std::pair<int, Load>> loads;
  double peak = 0;
  for (const int count : counts) {
    const std::string settings =
        sync ? "mode { sync { workers: " + std::to_string(count) + " } }" : "";
    loads.emplace_back(count, Run(count, own_sessions, settings, [](int) { return Seconds(0); }));
    peak = std::max(peak, loads.back().second.pushes);
  }
  for (const auto& [count, load] : loads) {
    std::printf("%5d %-14s %10.0f %9.2fx %8zu %8zu\n", count, what, load.pushes, peak / load.pushes,
                load.threads, load.peak_bytes >> 20);
  }
  std::fflush(stdout);
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) {
  using namespace gradserve;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  const std::set<std::string> parts(argv + 1, argv + argc);
  const auto wanted = [&](const char* part) { return parts.empty() || parts.contains(part); };
  if (wanted("quorum")) MeasureQuorum();
  std::printf("%-20s %10s %10s %8s %8s\n", "1 Ki, logged", "pushes/s", "peak/this", "threads",
              "MiB");
  if (wanted("async")) MeasureScale("async workers", false, false, {1, 4, 16, 64, 256});
  if (wanted("sync")) MeasureScale("sync workers", false, true, {1, 4, 16, 64, 256});
  if (wanted("sessions")) MeasureScale("sessions", true, false, {1, 10, 100, 1000});
}
