// HOST:PORT, as both ends read it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "proto/wire/text.h"

namespace gradserve {

struct Address {
  std::string host;
  int port = 0;
};

inline absl::StatusOr<Address> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  if (colon != 0 && colon != std::string::npos && text.find('/') == std::string::npos &&
      absl::SimpleAtoi(text.substr(colon + 1), &address.port) && address.port >= 0 &&
      address.port <= 65535)
    return address;
  return absl::InvalidArgumentError("the address is " + Quote(text) + "; expected HOST:PORT");
}

}  // namespace gradserve
