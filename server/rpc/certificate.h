// The little X.509 that a server needs. Everything is PEM.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace gradserve {

// A generated certificate has this name, so that it serves under whatever address reaches it.
inline constexpr const char* kCertificateName = "gradserve";

// A new key, followed by its self-signed certificate.
absl::StatusOr<std::string> MakeKeyAndCertificate();

// These two take the one kind of block out of a text that may hold both.
std::string CertificatesIn(const std::string& pem);
std::string KeyIn(const std::string& pem);

bool KeyMatches(const std::string& key, const std::string& chain);
// The chain's last certificate if it is self-signed, and otherwise nothing.
std::string RootOf(const std::string& chain);

}  // namespace gradserve
