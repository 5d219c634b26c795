// The client's end of an Exchange stream: chunks out, chunks in, and a new stream when one breaks.
// All work happens on the calling thread. Calls from several threads take turns.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/options.h"
#include "gradserve/v1/calls.pb.h"

namespace gradserve {

// Sees each piece of a destination as it is filled, in order, while it is still in cache.
using Observer = std::function<void(size_t index, size_t offset, std::span<const std::byte> piece)>;

using Progress = std::function<void(size_t bytes_done, size_t bytes_in_all)>;
using Consumer = std::function<absl::Status(std::span<const std::byte>)>;

// Data that is made as it is sent, and again after a resend.
struct Generated {
  size_t bytes = 0;
  std::function<void(size_t offset, std::span<std::byte> into)> fill;
};

struct Request {
  v1::ExchangeRequest header;
  std::vector<std::span<const float>> data;
  std::vector<Generated> generated;  // Follows `data`.
  // Given the first message of a reply, says where its data goes. Called again after a resend.
  std::function<absl::StatusOr<std::vector<std::span<float>>>(const v1::ExchangeResponse&)> place;
  Observer observe;
  // If set, takes the reply's data as it arrives, and `place` returns no places.
  Consumer consume;
  Progress progress;  // Of the sending.
};

class Link {
 public:
  Link(Endpoint endpoint, ClientOptions options);
  ~Link();

  // Returns the reply without its data. A refusal becomes the status.
  absl::StatusOr<v1::ExchangeResponse> Call(Request& request, const Interrupt& interrupt);
  // As Call, but never reconnects.
  absl::Status CallIfConnected(Request& request, const Interrupt& interrupt);

  // Tries once, unless another call is in progress. The outcome does not matter.
  void CallIfIdle(Request& request, const Interrupt& interrupt);

 private:
  class Stream;

  absl::Status Attempt(Request& request, v1::ExchangeResponse& reply, const Interrupt& interrupt);

  const Endpoint endpoint_;
  const ClientOptions options_;
  std::timed_mutex turn_;
  std::unique_ptr<Stream> stream_;
};

// Locks `mutex`, unless interrupted first.
absl::StatusOr<std::unique_lock<std::timed_mutex>> TakeTurn(std::timed_mutex& mutex,
                                                            const Interrupt& interrupt);

}  // namespace gradserve
