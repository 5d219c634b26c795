#include "client/cli/trainer/private_server.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "proto/wire/posix.h"

namespace gradserve::trainer {

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start() {
  std::error_code ignored;  // Running it fails then.
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("gradserve-server");
  const std::string parent = "--parent=" + std::to_string(getpid());
  std::array<const char*, 6> arguments = {program.c_str(), "--listen=127.0.0.1:0",
                                          "--in-memory",   "--log-level=error",
                                          parent.c_str(),  nullptr};
  // Variables that are meant for another server must not open, close or move this one.
  std::vector<char*> environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("GRADSERVE_")) environment.push_back(*variable);
  }
  environment.push_back(nullptr);
  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC) != 0) return FileError("make a pipe for", program);
  const absl::Cleanup close_output = [&] { close(output[0]); };
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, program.c_str(), &actions, nullptr,
                                const_cast<char**>(arguments.data()), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(output[1]);
  if (error != 0) return FileError("run", program, error);

  std::unique_ptr<PrivateServer> server(new PrivateServer(pid));
  std::string line;
  for (char letter = 0; read(output[0], &letter, 1) == 1 && letter != '\n';) line += letter;
  if (line.empty()) return absl::UnavailableError("the private server did not start");
  server->address_ = line.substr(line.rfind(' ') + 1);
  return server;
}

PrivateServer::~PrivateServer() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace gradserve::trainer
