// Where a server is, and how to talk to it.
#pragma once

#include <string>

#include "proto/wire/credentials.h"

namespace gradserve {

struct Endpoint {
  enum class Security {
    kPlain,
    kTls,
    kUnverifiedTls,  // Only to ask after its health.
  };

  std::string address;
  Security security = Security::kPlain;
  Credentials credentials;  // For kTls.
};

}  // namespace gradserve
