// One request on its way into a session, and the way back for its reply.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "gradserve/v1/calls.pb.h"
#include "server/state/payload.h"

namespace gradserve {

struct Reply {
  v1::ExchangeResponse header;
  std::vector<Segment> data;
};

// Gets Begin, any number of Progress, and End, one at a time but from any thread. None may block.
class Replier {
 public:
  virtual ~Replier() = default;

  // The values in `reply.data` may not be read yet.
  virtual void Begin(Reply reply) = 0;
  // The first `floats` of them are final.
  virtual void Progress(size_t floats) = 0;
  // All are final.
  virtual void End(bool diverged) = 0;
  // The session counts this connection as a worker's, and wants Registry::Disconnect when it ends.
  virtual void Attach(const std::string& /*session*/) {}

  void Send(Reply reply, bool diverged = false) {
    Begin(std::move(reply));
    End(diverged);
  }
};

// Identifies a stream. Unary calls have none.
using ConnectionId = uint64_t;
inline constexpr ConnectionId kNoConnection = 0;

struct Call {
  v1::ExchangeRequest request;
  Payload payload;
  // Why the payload did not arrive whole. The call is then refused.
  absl::Status fault;
  // For a unary call, how many values each tensor listed.
  std::optional<std::vector<size_t>> listed_counts;
  size_t max_reply_bytes = std::numeric_limits<size_t>::max();
  ConnectionId connection = kNoConnection;
  std::shared_ptr<Replier> replier;

  const std::string& session() const;
  // Whether it may take too long for a network thread.
  bool heavy() const;
  // Frees the payload and replies with `error`, under the session's name.
  void Refuse(const absl::Status& error);
};

}  // namespace gradserve
