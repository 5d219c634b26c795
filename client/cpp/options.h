// How a client reaches its server, and how a caller gets out of a wait.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace gradserve {

using Seconds = std::chrono::duration<double>;

struct ClientOptions {
  // How long Connect keeps trying. With zero it tries once.
  Seconds connect_timeout{10};
  // How long a call keeps reconnecting and resending after it has lost the server. A change that
  // is resent is applied once.
  Seconds reconnect_timeout{120};
  // The path of a credentials file, or empty for none. Without it, GRADSERVE_CREDENTIALS and
  // GRADSERVE_TOKEN are used.
  std::optional<std::string> credentials;
};

// A call that is interrupted returns CANCELLED. Its change was applied whole or not at all.
struct Interrupt {
  // Asked about twenty times a second while the call waits.
  std::function<bool()> requested;
  // Keeps the call's inputs allocated while gRPC may still read them, and may be dropped on any
  // thread. Without it an interrupted call waits for gRPC, up to 30 s if the server is frozen.
  std::shared_ptr<const void> inputs_owner;

  bool operator()() const { return requested && requested(); }
};

}  // namespace gradserve
