// Reads and writes the messages of the Exchange stream without copying their `data` field.
// The bytes on the wire are ordinary protobuf.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "proto/wire/packing.h"

namespace gradserve {

// How much data a sender puts in one message. At this size a chunk is still in the core's cache
// when it is copied onward.
inline constexpr size_t kChunkBytes = size_t{512} << 10;
// The same, in bytes of float32, for data that is packed.
inline constexpr size_t kPackedChunkBytes = 2 * kChunkBytes;
// gRPC lets a connection's window grow without bound, and buffers that much of a stream that is
// read late. So a large push waits for receipts, and keeps this much in flight at most.
inline constexpr size_t kInFlightBytes = size_t{16} << 20;
// The largest message that either end accepts.
inline constexpr int kMaxMessageBytes = 64 << 20;

// Builds one message after another. Not thread-safe.
class FrameWriter {
 public:
  // Below this size a copy is cheaper than one more slice.
  static constexpr size_t kWorthSharing = 2048;

  void Copy(const Values& values);
  // These are float32.
  void Share(grpc::Slice bytes);
  size_t data_bytes() const { return data_bytes_; }

  // Returns `header` with what was added as its `data`, and starts the next message.
  grpc::ByteBuffer Finish(auto& header) {
    header.mutable_packing()->Swap(&packings_);
    packings_.Clear();
    return Serialize(header);
  }

 private:
  void Note(v1::Encoding encoding, size_t count);
  void FlushCopies();
  grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& header);

  std::vector<grpc::Slice> slices_{1};  // The first is kept for the header.
  std::string copies_;
  size_t data_bytes_ = 0;
  Packings packings_;  // Empty while all of the data is float32.
};

// Takes one message apart after another. Not thread-safe.
class FrameReader {
 public:
  // Parses everything but `data` into `header`. False if the message is not valid protobuf.
  bool Parse(grpc::ByteBuffer& message, google::protobuf::MessageLite& header);

  // The `data` field, in pieces that may be misaligned and may split a float. They point into
  // `message`.
  Pieces data() const { return data_; }
  size_t data_bytes() const { return data_bytes_; }

 private:
  std::vector<std::span<const std::byte>> data_;
  size_t data_bytes_ = 0;
  std::string other_fields_;
};

}  // namespace gradserve
