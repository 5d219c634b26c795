// What a client needs to reach a closed server, as the file that docs/security.md describes.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradserve {

struct Credentials {
  static absl::StatusOr<Credentials> Read(const std::string& path);
  // Of the first three fields.
  std::string Text() const;

  std::string token;
  // What the server's certificate must name. Empty for the host in the address.
  std::string name;
  // PEM, as the next two are. Empty to trust the system's authorities.
  std::string trusted;
  std::string client_certificate;
  std::string client_key;
};

// A token is 16 to 1,024 visible ASCII characters. The error never shows it.
absl::Status CheckToken(std::string_view token, const std::string& source);

// Whether HOST or HOST:PORT can only mean this machine.
bool IsLoopback(std::string_view address);

}  // namespace gradserve
