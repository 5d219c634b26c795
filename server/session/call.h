// One request on its way into a session, and the way back for its reply.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "gradserve/v1/calls.pb.h"
#include "proto/wire/calls.h"
#include "server/state/payload.h"
#include "server/state/row_snapshot.h"

namespace gradserve {

struct Reply {
  v1::ExchangeResponse header;
  std::vector<Segment> data;
  RowSnapshots tables;  // Their records follow the data.
  Reservation room;     // For the copies that a unary reply takes.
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
  // In place of End: the change may not last, so the caller must send it again.
  virtual void Fail(const absl::Status& cause) = 0;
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

// Where work runs, by what it may do.
enum class Lane {
  kInline,   // Brief enough for a network thread.
  kCompute,  // Arithmetic.
  kDisk,     // It may wait for the disk.
};

// About a millisecond of arithmetic.
inline constexpr size_t kInlineFloats = size_t{2} << 20;

// Replies with `error`, under the session's name.
void Refuse(Replier& replier, const std::string& session, const absl::Status& error);

struct Call {
  v1::ExchangeRequest request;
  Payload payload;
  // Why the payload did not arrive whole. The call is then refused.
  absl::Status fault;
  std::optional<size_t> max_reply_bytes;  // Only a unary call has a limit.
  ConnectionId connection = kNoConnection;
  std::shared_ptr<Replier> replier;

  const std::string& session() const;
  Lane lane() const;
  // Frees the payload and replies with `error`.
  void Refuse(const absl::Status& error);
};

}  // namespace gradserve
