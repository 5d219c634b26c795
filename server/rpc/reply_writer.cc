#include "server/rpc/reply_writer.h"

#include <algorithm>

namespace gradserve {

ReplyWriter::ReplyWriter(Reply reply) : reply_(std::move(reply)) {
  for (const Segment& segment : reply_.data) total_floats_ += segment.values.size();
}

std::optional<grpc::ByteBuffer> ReplyWriter::Next() {
  const bool packs = segment_ < reply_.data.size() && reply_.data[segment_].rounded;
  const size_t end = std::min(
      total_floats_, sent_floats_ + (packs ? kPackedChunkBytes : kChunkBytes) / sizeof(float));
  const bool last = end == total_floats_;
  if (finished_ || (!ended_ && (last || end > final_floats_))) return std::nullopt;

  while (sent_floats_ < end) {
    Segment& segment = reply_.data[segment_];
    const auto part = segment.values.first(std::min(segment.values.size(), end - sent_floats_));
    if (segment.rounded || part.size_bytes() < FrameWriter::kWorthSharing) {
      frame_.Copy({part, segment.rounded ? v1::ENCODING_BFLOAT16 : v1::ENCODING_FLOAT32});
    } else {
      frame_.Share(grpc::Slice(
          const_cast<float*>(part.data()), part.size_bytes(),
          [](void* block) { delete static_cast<Block*>(block); }, new Block(segment.block)));
    }
    sent_floats_ += part.size();
    segment.values = segment.values.subspan(part.size());
    if (segment.values.empty()) reply_.data[segment_++] = {};
  }
  while (last && frame_.data_bytes() < kChunkBytes / 2 && table_ < reply_.tables.size()) {
    const std::span<const float> records = reply_.tables[table_]->Next();
    frame_.Copy({records});
    if (records.empty()) reply_.tables[table_++].reset();
  }
  finished_ = last && table_ == reply_.tables.size();
  reply_.header.set_more(!finished_);
  reply_.header.set_diverged(finished_ && diverged_);
  grpc::ByteBuffer message = frame_.Finish(reply_.header);
  reply_.header.Clear();
  return message;
}

}  // namespace gradserve
