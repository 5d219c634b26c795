// How both programs treat their environment.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"

namespace gradserve {

// Lets GRADSERVE_MAX_MEMORY stand for --max-memory, and so on. The command line wins.
inline void TakeFlagsFromEnvironment(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_lnames().empty() || option == app.get_help_ptr() ||
        option == app.get_version_ptr())
      continue;
    std::string name = absl::AsciiStrToUpper(option->get_lnames().front());
    std::ranges::replace(name, '-', '_');
    option->envname("GRADSERVE_" + name);
  }
}

// gRPC prints failed handshakes in a form of its own. We report what matters ourselves.
inline void SilenceGrpc() { setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0); }

}  // namespace gradserve
