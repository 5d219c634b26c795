#include "proto/wire/credentials.h"

#include <arpa/inet.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/wire/posix.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::StatusOr<Credentials> Credentials::Read(const std::string& path) {
  GS_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(path));
  Credentials credentials;
  int number = 0;
  bool in_pem = false;
  for (auto line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (in_pem || absl::StartsWith(line, "-----BEGIN")) {
      absl::StrAppend(&credentials.trusted, line, "\n");
      in_pem = !absl::StartsWith(line, "-----END");
      continue;
    }
    if (line.empty() || line[0] == '#') continue;
    std::pair<std::string, std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 1));
    auto& [field, value] = parts;
    absl::AsciiStrToLower(&field);
    absl::StripAsciiWhitespace(&value);
    if (field == "token" || field == "name") {
      (field == "token" ? credentials.token : credentials.name) = value;
    } else if (field == "client-certificate" || field == "client-key") {
      GS_ASSIGN_OR_RETURN(
          (field == "client-key" ? credentials.client_key : credentials.client_certificate),
          ReadSecretFile(std::filesystem::path(path).parent_path() / value));
    } else {
      // The line itself may be a secret.
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(path), " line ", number,
          ": expected token:, name:, client-certificate:, client-key: or a certificate"));
    }
  }
  if (credentials.client_certificate.size() + credentials.client_key.size() != 0 &&
      !(absl::StrContains(credentials.client_certificate, "BEGIN CERTIFICATE") &&
        absl::StrContains(credentials.client_key, "PRIVATE KEY"))) {
    return absl::InvalidArgumentError(
        Quote(path) +
        ": expected a PEM certificate at client-certificate:, and its key at client-key:");
  }
  return credentials;
}

std::string Credentials::Text() const {
  return absl::StrCat("token: ", token, "\n", name.empty() ? "" : "name: " + name + "\n", trusted);
}

absl::Status CheckToken(std::string_view token, const std::string& source) {
  if (token.size() >= 16 && token.size() <= 1024 && std::ranges::all_of(token, absl::ascii_isgraph))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the token in " + source +
      " is missing or malformed; expected 16 to 1,024 visible ASCII characters");
}

bool IsLoopback(std::string_view address) {
  const bool bracketed = address.starts_with('[');
  const std::string host(bracketed ? address.substr(1, address.find(']') - 1)
                                   : address.substr(0, address.rfind(':')));
  in_addr four{};
  in6_addr six{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == 127;
  if (inet_pton(AF_INET6, host.c_str(), &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
  return absl::AsciiStrToLower(host) == "localhost";
}

}  // namespace gradserve
