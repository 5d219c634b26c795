#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>

namespace gradserve {

ServerProcess::ServerProcess(std::vector<std::string> flags)
    : flags_(std::move(flags)),
      data_directory_(std::filesystem::temp_directory_path() / "gradserve-XXXXXX") {
  if (mkdtemp(data_directory_.data()) == nullptr) throw std::runtime_error("mkdtemp failed");
  Start();
}

void ServerProcess::Kill() const {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void ServerProcess::Start() {
  std::vector<std::string> flags = {GRADSERVE_SERVER, "--log-level=error", "--listen=" + address_,
                                    "--data-dir=" + data_directory_};
  flags.insert(flags.end(), flags_.begin(), flags_.end());
  std::vector<char*> arguments;
  arguments.reserve(flags.size() + 1);
  for (std::string& flag : flags) arguments.push_back(flag.data());
  arguments.push_back(nullptr);

  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC) != 0) throw std::runtime_error("pipe failed");
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output[1], STDOUT_FILENO);
    execv(arguments[0], arguments.data());
    _exit(127);
  }
  close(output[1]);
  std::string line;
  for (char next = 0; read(output[0], &next, 1) == 1 && next != '\n';) line += next;
  close(output[0]);
  if (!line.starts_with("listening on ")) throw std::runtime_error("the server did not start");
  address_ = line.substr(line.rfind(' ') + 1);
}

ServerProcess::~ServerProcess() {
  kill(pid_, SIGTERM);
  kill(pid_, SIGCONT);
  int status = 0;
  waitpid(pid_, &status, 0);
  std::filesystem::remove_all(data_directory_);
  if (status != 0) {
    std::cerr << "the server ended with wait status " << status << "\n";
    std::abort();
  }
}

size_t ServerProcess::StatusField(const std::string& name) const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  for (std::string word; status >> word && word != name;) {
  }
  size_t value = 0;
  if (!(status >> value)) throw std::runtime_error("cannot read the server's " + name);
  return value;
}

}  // namespace gradserve
