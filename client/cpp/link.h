// The client's end of an Exchange stream: chunks out, chunks in, and a new stream when one breaks.
// All work happens on the calling thread. Not thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "gradserve/v1/calls.pb.h"

namespace gradserve {

// Sees each piece of a destination as it is filled, in order, while it is still in cache.
using Observer = std::function<void(size_t index, size_t offset, std::span<const std::byte> piece)>;

struct Request {
  v1::ExchangeRequest header;
  std::vector<std::span<const float>> data;
  // Given the first message of a reply, says where its data goes. Called again after a resend.
  std::function<absl::StatusOr<std::vector<std::span<float>>>(const v1::ExchangeResponse&)> place;
  Observer observe;
};

class Link {
 public:
  Link(std::string address, ClientOptions options);
  ~Link();

  // Returns the reply without its data. A refusal becomes the status.
  absl::StatusOr<v1::ExchangeResponse> Call(Request& request, const Interrupt& interrupt);
  // As Call, but never reconnects.
  absl::Status CallIfConnected(Request& request, const Interrupt& interrupt);

 private:
  class Stream;

  absl::Status Attempt(Request& request, v1::ExchangeResponse& reply, const Interrupt& interrupt);

  const std::string address_;
  const ClientOptions options_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace gradserve
