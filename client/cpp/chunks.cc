#include "client/cpp/chunks.h"

#include <algorithm>
#include <cstring>

#include "proto/wire/status.h"

namespace gradserve {
namespace {

absl::Status MalformedReply() {
  return absl::InternalError("the server's reply does not follow the protocol");
}

}  // namespace

RequestWriter::RequestWriter(Request& request) : request_(request) {
  for (const std::span<const float> values : request.data) total_ += values.size_bytes();
  for (const Generated& part : request.generated) total_ += part.bytes;
  request.header.set_total_bytes(total_);
  request.header.set_receipts(total_ > kInFlightBytes);
}

grpc::ByteBuffer RequestWriter::Next() {
  v1::ExchangeRequest continuation;
  v1::ExchangeRequest& header = std::exchange(started_, true) ? continuation : request_.header;
  const size_t end = std::min(total_, sent_ + kChunkBytes);
  finished_ = end == total_;
  header.set_offset(sent_);
  header.set_more(!finished_);
  while (sent_ < end) {
    while (rest_of_tensor_.empty() && next_tensor_ < request_.data.size())
      rest_of_tensor_ = std::as_bytes(request_.data[next_tensor_++]);
    if (rest_of_tensor_.empty()) {
      Generate(end - sent_);
      continue;
    }
    const auto part = rest_of_tensor_.first(std::min(rest_of_tensor_.size(), end - sent_));
    if (finished_ || part.size() < FrameWriter::kWorthSharing) {
      frame_.Copy(part);
    } else {
      frame_.Share(grpc::Slice(part.data(), part.size(), grpc::Slice::STATIC_SLICE));
    }
    sent_ += part.size();
    rest_of_tensor_ = rest_of_tensor_.subspan(part.size());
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

absl::Status ReplyReader::Take(grpc::ByteBuffer& message) {
  v1::ExchangeResponse continuation;
  const bool first = !started_;
  v1::ExchangeResponse& header = first ? reply_ : continuation;
  if (!frame_.Parse(message, header)) return MalformedReply();
  if (header.has_receipt()) {
    receipt_ = header.receipt();
    return absl::OkStatus();
  }
  started_ = true;
  if (first && !header.has_error() && request_.place) {
    GS_ASSIGN_OR_RETURN(places_, request_.place(header));
  }
  for (std::span<const std::byte> piece : frame_.data()) {
    if (request_.consume) GS_RETURN_IF_ERROR(request_.consume(std::exchange(piece, {})));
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
  }
  finished_ = !header.more();
  reply_.set_diverged(header.diverged());
  return finished_ && FindRoom() ? MalformedReply() : absl::OkStatus();
}

bool ReplyReader::FindRoom() {
  while (room_.empty() && next_place_ < places_.size()) {
    room_ = std::as_writable_bytes(places_[next_place_++]);
  }
  return !room_.empty();
}

}  // namespace gradserve
