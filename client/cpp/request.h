// One call on its way to a server: what it sends, and where its reply's data goes.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "gradserve/v1/calls.pb.h"
#include "proto/wire/calls.h"
#include "proto/wire/packing.h"

namespace gradserve {

// Sees each piece of a destination as it is filled, in order, while it is still in cache. It is not
// called for a sharded session.
using Observer = std::function<void(size_t index, size_t offset, std::span<const std::byte> piece)>;

using Progress = std::function<void(size_t bytes_done, size_t bytes_in_all)>;
// Takes each byte of a reply's data once. Those of a sharded session come in no fixed order.
using Consumer = std::function<absl::Status(size_t offset, std::span<const std::byte> piece)>;
using Places = std::vector<std::span<float>>;

// Data that is made as it is sent, and again after a resend.
struct Generated {
  size_t bytes = 0;
  std::function<void(size_t offset, std::span<std::byte> into)> fill;
};

struct Request {
  size_t bytes() const {
    size_t total = 0;
    for (const Values& values : data) total += values.floats.size_bytes();
    for (const Generated& part : generated) total += part.bytes;
    return total;
  }

  v1::ExchangeRequest header;
  std::vector<Values> data;
  std::vector<Generated> generated;  // Follows `data`.
  // Given the first message of a reply, says where its data goes. Called again after a resend.
  std::function<absl::StatusOr<Places>(const v1::ExchangeResponse&)> place;
  Observer observe;
  // If set, takes the reply's data as it arrives, and `place` returns no places.
  Consumer consume;
  Progress progress;  // Of the sending.
};

// What a call does about a server that it has no connection to, or loses.
enum class Effort {
  kPersist,      // Reconnects and resends until the timeout.
  kOnce,         // Connects once.
  kIfConnected,  // Fails at once.
};

inline const v1::Snapshot& SnapshotOf(const v1::ExchangeResponse& reply) {
  return reply.has_step() ? reply.step().snapshot() : reply.pull().snapshot();
}

inline absl::Status MalformedReply() {
  return absl::InternalError("the server's reply does not follow the protocol");
}

}  // namespace gradserve
