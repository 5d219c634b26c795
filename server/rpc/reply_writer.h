// Cuts one reply into messages that point at the session's memory. Not thread-safe.
#pragma once

#include <optional>

#include "proto/wire/frame.h"
#include "server/session/call.h"

namespace gradserve {

class ReplyWriter {
 public:
  explicit ReplyWriter(Reply reply);

  // As in Replier.
  void Progress(size_t floats) { final_floats_ = floats; }
  void End(bool diverged) {
    ended_ = true;
    diverged_ = diverged;
  }

  // The next message, if its values are final. Lets go of each block as it passes it.
  std::optional<grpc::ByteBuffer> Next();
  bool finished() const { return finished_; }

 private:
  Reply reply_;
  FrameWriter frame_;
  size_t total_floats_ = 0;
  size_t final_floats_ = 0;
  size_t sent_floats_ = 0;
  size_t segment_ = 0;
  size_t table_ = 0;
  bool ended_ = false;
  bool diverged_ = false;
  bool finished_ = false;
};

}  // namespace gradserve
