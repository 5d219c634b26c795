// gradserve-server: reads its flags, and serves until SIGTERM or SIGINT.
#include <sched.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "proto/wire/text.h"
#include "proto/wire/transport.h"
#include "server/optim/isa.h"
#include "server/rpc/server.h"
#include "server/session/policy.h"

namespace gradserve {
namespace {

size_t UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

size_t PhysicalMemory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

// Empty if the user has no home.
std::string DefaultDataDirectory() {
  if (const char* data = std::getenv("XDG_DATA_HOME"); data != nullptr && data[0] == '/') {
    return std::string(data) + "/gradserve";
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? std::string(home) + "/.local/share/gradserve" : "";
}

// A session keeps two files open, and a worker one socket.
void AllowManyFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// Returns the cause.
const char* AwaitStop(const sigset_t& stop_signals, pid_t parent) {
  // PR_SET_PDEATHSIG would fire when the thread that started us ends, not its process.
  const timespec period{.tv_sec = 0, .tv_nsec = 200'000'000};
  while (parent == 0 || getppid() == parent) {
    const int signal = sigtimedwait(&stop_signals, nullptr, &period);
    if (signal > 0) return signal == SIGTERM ? "SIGTERM" : "SIGINT";
  }
  return "the end of the parent process";
}

int Serve(const ServerOptions& options, pid_t parent) {
  // Blocked before any thread starts, so that only AwaitStop sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  KeepFreedBuffers();
  AllowManyFiles();

  auto server = Server::Start(options);
  if (!server.ok()) {
    spdlog::error("{}", std::string(server.status().message()));
    return 1;
  }
  spdlog::info("gradserve {} on {}: {} threads, {} kernels, up to {} of tensors", GRADSERVE_VERSION,
               (*server)->address(), options.threads, IsaName(BestIsa()),
               BytesText(options.max_memory));
  spdlog::info("sessions are kept in {}",
               options.data_directory.empty() ? "memory alone" : Quote(options.data_directory));
  std::cout << "listening on " << (*server)->address() << std::endl;

  spdlog::info("stopping on {}", AwaitStop(stop_signals, parent));
  const bool saved = (*server)->Stop();
  server->reset();
  spdlog::info("stopped");
  return saved ? 0 : 1;
}

int Main(int argc, char** argv) {
  ServerOptions options{kDefaultAddress, PhysicalMemory() / 5 * 4, UsableCores()};
  options.data_directory = DefaultDataDirectory();
  bool in_memory = false;
  double stall_seconds = 60;
  double lease_seconds = 30;
  pid_t parent = 0;
  std::string log_level = "info";

  CLI::App app("A parameter server: holds optimizer sessions, and applies workers' gradients.",
               "gradserve-server");
  app.set_version_flag("--version", "gradserve-server " GRADSERVE_VERSION);
  app.add_option("--listen", options.listen, "HOST:PORT to serve on; port 0 picks a free one")
      ->capture_default_str();
  auto* data_directory =
      app.add_option("--data-dir", options.data_directory, "Where sessions are kept")
          ->capture_default_str();
  app.add_flag("--in-memory", in_memory, "Keep nothing on disk: sessions end with the server")
      ->excludes(data_directory);
  app.add_option("--max-memory", options.max_memory,
                 "Memory for tensors, such as 8G (default: 80% of the machine's)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("SIZE");
  app.add_option("--threads", options.threads, "Threads for updates (default: one a core)")
      ->check(CLI::Range(1, 1024).description(""));
  app.add_option("--stall-timeout", stall_seconds,
                 "Seconds that a push may stall, or wait for memory, before it is refused")
      ->check(CLI::Range(0.1, 86400.0).description(""))
      ->capture_default_str();
  app.add_option("--lease", lease_seconds, "Seconds until a silent worker is no longer waited for")
      ->check(CLI::Range(1.0, 86400.0).description(""))
      ->capture_default_str();
  app.add_option("--parent", parent, "Stop when the parent process, which has this id, ends")
      ->type_name("PID");
  app.add_option("--log-level", log_level, "The least severe messages to log")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
    if (options.data_directory.empty() && !in_memory) throw CLI::RequiredError("--data-dir");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (in_memory) options.data_directory.clear();
  options.patience = FromSeconds(stall_seconds);
  options.lease = FromSeconds(lease_seconds);

  spdlog::set_default_logger(spdlog::stderr_color_mt("gradserve"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(log_level));
  return Serve(options, parent);
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) { return gradserve::Main(argc, argv); }
