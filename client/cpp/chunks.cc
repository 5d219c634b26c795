#include "client/cpp/chunks.h"

#include <algorithm>
#include <cstring>

#include "proto/wire/status.h"

namespace gradserve {

RequestWriter::RequestWriter(Request& request) : request_(request), total_(request.bytes()) {
  request.header.set_total_bytes(total_);
  request.header.set_receipts(total_ > kInFlightBytes);
}

grpc::ByteBuffer RequestWriter::Next() {
  v1::ExchangeRequest continuation;
  v1::ExchangeRequest& header = std::exchange(started_, true) ? continuation : request_.header;
  const bool packs =
      request_.header.step().reply().bfloat16();  // A worker packs both ways, or neither.
  const size_t end = std::min(total_, sent_ + (packs ? kPackedChunkBytes : kChunkBytes));
  finished_ = end == total_;
  header.set_offset(sent_);
  header.set_more(!finished_);
  while (sent_ < end) {
    if (next_values_ == request_.data.size()) {
      Generate(end - sent_);
      continue;
    }
    const Values& whole = request_.data[next_values_];
    const Values part = whole.Part(floats_taken_, std::min(whole.floats.size() - floats_taken_,
                                                           (end - sent_) / sizeof(float)));
    const size_t bytes = part.floats.size_bytes();
    if (finished_ || part.encoding != v1::ENCODING_FLOAT32 || bytes < FrameWriter::kWorthSharing) {
      frame_.Copy(part);
    } else {
      frame_.Share(grpc::Slice(part.floats.data(), bytes, grpc::Slice::STATIC_SLICE));
    }
    sent_ += bytes;
    if ((floats_taken_ += part.floats.size()) < whole.floats.size()) continue;
    ++next_values_;
    floats_taken_ = 0;
  }
  if (request_.progress) request_.progress(sent_, total_);
  return frame_.Finish(header);
}

void RequestWriter::Generate(size_t most) {
  const Generated& source = request_.generated[next_generated_];
  grpc::Slice slice(std::min(most, source.bytes - generated_));
  auto* bytes = reinterpret_cast<std::byte*>(const_cast<uint8_t*>(slice.begin()));
  source.fill(generated_, {bytes, slice.size()});
  sent_ += slice.size();
  generated_ += slice.size();
  frame_.Share(std::move(slice));
  if (generated_ < source.bytes) return;
  ++next_generated_;
  generated_ = 0;
}

absl::StatusOr<bool> ReplyReader::Parse(grpc::ByteBuffer& message) {
  v1::ExchangeResponse& header = started_ ? continuation_ : reply_;
  if (!frame_.Parse(message, header)) return MalformedReply();
  if (header.has_receipt()) receipt_ = header.receipt();
  started_ |= !header.has_receipt();
  return !header.has_receipt();
}

absl::Status ReplyReader::Deliver() {
  const v1::ExchangeResponse& header = placed_ ? continuation_ : reply_;
  if (!std::exchange(placed_, true) && !header.has_error() && request_.place) {
    GS_ASSIGN_OR_RETURN(places_, request_.place(header));
  }
  if (!UnpackedBytes(header.packing(), frame_.data()).ok()) return MalformedReply();
  absl::Status stored;
  Unpack(header.packing(), frame_.data(), [&](std::span<const std::byte> piece) {
    if (stored.ok()) stored = Store(piece);
  });
  GS_RETURN_IF_ERROR(stored);
  finished_ = !header.more();
  reply_.set_diverged(header.diverged());
  return finished_ && FindRoom() ? MalformedReply() : absl::OkStatus();
}

absl::Status ReplyReader::Store(std::span<const std::byte> piece) {
  if (request_.consume)
    return request_.consume(std::exchange(consumed_, consumed_ + piece.size()), piece);
  while (!piece.empty()) {
    if (!FindRoom()) return MalformedReply();
    const size_t size = std::min(piece.size(), room_.size());
    std::memcpy(room_.data(), piece.data(), size);
    if (request_.observe) {
      const size_t place = next_place_ - 1;
      request_.observe(place, places_[place].size_bytes() - room_.size(), room_.first(size));
    }
    piece = piece.subspan(size);
    room_ = room_.subspan(size);
  }
  return absl::OkStatus();
}

bool ReplyReader::FindRoom() {
  while (room_.empty() && next_place_ < places_.size()) {
    room_ = std::as_writable_bytes(places_[next_place_++]);
  }
  return !room_.empty();
}

}  // namespace gradserve
