// What closes a server, for gRPC and HTTP alike. Immutable once the server runs.
#pragma once

#include <openssl/crypto.h>

#include <string>
#include <string_view>

#include "absl/strings/match.h"

namespace gradserve {

enum class Access { kNone, kRead, kFull };

struct Protection {
  bool on() const { return !token.empty(); }

  Access OfToken(std::string_view given) const {
    const auto is = [&](const std::string& secret) {
      return !secret.empty() && given.size() == secret.size() &&
             CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
    };
    if (!on() || is(token)) return Access::kFull;
    return is(read_only_token) ? Access::kRead : Access::kNone;
  }

  // Of an Authorization header.
  Access OfHeader(std::string_view header) const {
    return OfToken(absl::StartsWithIgnoreCase({header.data(), header.size()}, "Bearer ")
                       ? header.substr(7)
                       : "");
  }

  std::string token;
  std::string read_only_token;
  // PEM.
  std::string key;
  std::string chain;
  std::string client_authority;  // If set, a client needs a certificate that it has signed.
};

}  // namespace gradserve
