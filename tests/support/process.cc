#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iostream>
#include <stdexcept>

namespace gradserve {

ServerProcess::ServerProcess(std::vector<std::string> flags) {
  flags.insert(flags.begin(), {GRADSERVE_SERVER, "--listen=127.0.0.1:0", "--log-level=error"});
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
  if (status != 0) {
    std::cerr << "the server ended with wait status " << status << "\n";
    std::abort();
  }
}

size_t ServerProcess::PeakBytes() const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  size_t kibibytes = 0;
  if (!(status >> kibibytes)) throw std::runtime_error("cannot read the server's memory use");
  return kibibytes << 10;
}

}  // namespace gradserve
