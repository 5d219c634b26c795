// gradserve-server: reads its flags, and serves until SIGTERM or SIGINT.
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "proto/wire/environment.h"
#include "proto/wire/isa.h"
#include "proto/wire/text.h"
#include "proto/wire/transport.h"
#include "server/logging.h"
#include "server/machine.h"
#include "server/rpc/server.h"
#include "server/state/clock.h"

namespace gradserve {
namespace {

constexpr const char* kExamples = R"(Examples:
  gradserve-server                                     for this machine alone
  gradserve-server --listen 0.0.0.0:7470               with TLS and a token, which it makes
  gradserve-server --http 127.0.0.1:7471               with metrics and a status page
  GRADSERVE_MAX_MEMORY=8G gradserve-server             any flag can be a variable)";

// The rest is for gRPC's and the kernel's buffers, and for the program itself.
size_t DefaultMemory() {
  const size_t usable = UsableMemory();
  return usable - std::max(usable / 5, std::min<size_t>(usable / 8 * 5, 512 << 20));
}

// Empty if the user has no home.
std::string DefaultDataDirectory() {
  if (const char* data = std::getenv("XDG_DATA_HOME"); data != nullptr && data[0] == '/') {
    return std::string(data) + "/gradserve";
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? std::string(home) + "/.local/share/gradserve" : "";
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

// Returns the exit status.
int Fail(const absl::Status& cause) {
  spdlog::error("{}", std::string(cause.message()));
  return absl::IsInvalidArgument(cause) ? 2 : 1;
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
  PrepareForGrpc();
  // Each of glibc's arenas keeps tens of MiB of freed buffers.
  mallopt(M_ARENA_MAX,
          static_cast<int>(std::clamp<size_t>(options.max_memory >> 28, 1, 4 * options.threads)));

  auto server = Server::Start(options);
  if (!server.ok()) return Fail(server.status());
  spdlog::info("gradserve {} on {}: {} threads, {} kernels, up to {} of tensors", GRADSERVE_VERSION,
               (*server)->address(), options.threads, IsaName(BestIsa()),
               BytesText(options.max_memory));
  spdlog::info("sessions are kept in {}",
               options.in_memory ? "memory alone" : Quote(options.data_directory));
  if ((*server)->needs_token()) spdlog::info("calls need TLS and a token");
  if (!(*server)->url().empty()) spdlog::info("the status page is at {}", (*server)->url());
  std::cout << "listening on " << (*server)->address() << std::endl;

  spdlog::info("stopping on {}", AwaitStop(stop_signals, parent));
  const bool saved = (*server)->Stop();
  server->reset();
  spdlog::info("stopped");
  return saved ? 0 : 1;
}

void AddSecurityFlags(CLI::App& app, ServerOptions& options) {
  SecretSources& secrets = options.secrets;
  // Tokens have no flag, since any user can read a command line.
  if (const char* token = std::getenv("GRADSERVE_TOKEN")) secrets.token = token;
  if (const char* token = std::getenv("GRADSERVE_READ_ONLY_TOKEN")) secrets.read_only_token = token;
  const std::vector<CLI::Option*> flags = {
      app.add_flag("--secure", options.secure, "Use TLS and a token on loopback too"),
      app.add_flag("--insecure", options.insecure, "Use neither, on any address"),
      app.add_option(
          "--credentials-dir", secrets.directory,
          "Where the token and certificate are kept; shards share one (default: --data-dir)"),
      app.add_option("--token-file", secrets.token_file,
                     "The token, or set GRADSERVE_TOKEN (default: one is made)"),
      app.add_option("--read-only-token-file", secrets.read_only_token_file,
                     "A token that can change nothing, or set GRADSERVE_READ_ONLY_TOKEN"),
      app.add_option("--tls-cert", secrets.certificate_file,
                     "The certificate chain, as PEM (default: one is made)"),
      app.add_option("--tls-key", secrets.key_file, "Its key, if that is in another file")
          ->needs("--tls-cert"),
      app.add_option("--tls-client-ca", secrets.client_authority_file,
                     "Also require a client certificate that this authority has signed")};
  for (CLI::Option* flag : flags) flag->group("Security");
}

int Main(int argc, char** argv) {
  SilenceGrpc();
  ServerOptions options{kDefaultAddress, DefaultMemory(), UsableCores()};
  options.data_directory = DefaultDataDirectory();
  // A session keeps two files open, and a stream one socket.
  const size_t files = AllowManyFiles();
  options.max_sessions = std::min(options.max_sessions, files / 4);
  options.max_streams = std::min(options.max_streams, files / 3);
  std::string log_format = "text";
  double stall_seconds = 60;
  double lease_seconds = 30;
  pid_t parent = 0;
  std::string log_level = "info";

  CLI::App app("A parameter server: holds optimizer sessions, and applies workers' gradients.",
               "gradserve-server");
  app.set_version_flag("--version", "gradserve-server " GRADSERVE_VERSION);
  app.add_option("--listen", options.listen, "HOST:PORT to serve on; port 0 picks a free one")
      ->capture_default_str();
  app.add_option("--http", options.http, "HOST:PORT for the metrics and the status page");
  app.add_option("--data-dir", options.data_directory, "Where sessions and credentials are kept")
      ->capture_default_str();
  app.add_flag("--in-memory", options.in_memory,
               "Keep no session on disk: they end with the server");
  app.add_option(
         "--max-memory", options.max_memory,
         "Memory for tensors, such as 8G (default: up to 80% of the container's or machine's)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("SIZE");
  app.add_option("--max-sessions", options.max_sessions, "How many sessions it holds")
      ->capture_default_str();
  app.add_option("--max-streams", options.max_streams,
                 "How many workers and readers connect at once")
      ->capture_default_str();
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
  app.add_option("--log-format", log_format, "Lines of text, or of JSON")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  AddSecurityFlags(app, options);
  bool make_credentials = false;
  app.add_flag("--make-credentials", make_credentials, "Only fill --credentials-dir, and exit")
      ->needs("--credentials-dir")
      ->group("Security");
  app.footer(kExamples);
  TakeFlagsFromEnvironment(app);
  try {
    app.parse(argc, argv);
    if (options.data_directory.empty() && !options.in_memory && !make_credentials)
      throw CLI::RequiredError("--data-dir");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  options.patience = FromSeconds(stall_seconds);
  options.lease = FromSeconds(lease_seconds);

  StartLogging(log_level, log_format == "json");
  if (!make_credentials) return Serve(options, parent);
  const absl::Status made = LoadSecrets(options.secrets, "").status();
  return made.ok() ? 0 : Fail(made);
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) { return gradserve::Main(argc, argv); }
