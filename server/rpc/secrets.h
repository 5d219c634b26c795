// A closed server's keys and tokens: the operator's, or else its own from the data directory.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/protection.h"

namespace gradserve {

// Each is empty if the operator did not give it.
struct SecretSources {
  std::string token;
  std::string token_file;
  std::string read_only_token;
  std::string read_only_token_file;
  std::string certificate_file;
  std::string key_file;
  std::string client_authority_file;
  std::string directory;

  bool operator==(const SecretSources&) const = default;
};

// If it has to make the token or the certificate, it keeps them in the sources' directory or else
// in `data_directory`, and writes the clients' files there.
absl::StatusOr<Protection> LoadSecrets(const SecretSources& sources,
                                       const std::string& data_directory);

}  // namespace gradserve
