#include "proto/wire/frame.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <bit>

#include "gradserve/v1/calls.pb.h"

namespace gradserve {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

static_assert(std::endian::native == std::endian::little, "floats go on the wire as they are");
static_assert(int{v1::ExchangeRequest::kDataFieldNumber} ==
              int{v1::ExchangeResponse::kDataFieldNumber});

constexpr uint32_t kDataTag = WireFormatLite::MakeTag(v1::ExchangeRequest::kDataFieldNumber,
                                                      WireFormatLite::WIRETYPE_LENGTH_DELIMITED);

}  // namespace

void FrameWriter::Copy(const Values& values) {
  Note(values.encoding, values.floats.size());
  const size_t size = PackedBytes(values.encoding, values.floats.size());
  data_bytes_ += size;
  if (size < kWorthSharing) {
    copies_.resize(copies_.size() + size);
    return Pack(values, reinterpret_cast<std::byte*>(copies_.data() + copies_.size() - size));
  }
  FlushCopies();
  Pack(values,
       reinterpret_cast<std::byte*>(const_cast<uint8_t*>(slices_.emplace_back(size).begin())));
}

void FrameWriter::Share(grpc::Slice bytes) {
  Note(v1::ENCODING_FLOAT32, bytes.size() / sizeof(float));
  FlushCopies();
  data_bytes_ += bytes.size();
  slices_.push_back(std::move(bytes));
}

void FrameWriter::Note(v1::Encoding encoding, size_t count) {
  if (packings_.empty() && encoding == v1::ENCODING_FLOAT32) return;
  if (packings_.empty() && data_bytes_ != 0)
    packings_.Add()->set_count(data_bytes_ / sizeof(float));
  // Each stretch of int8 starts its own blocks.
  if (packings_.empty() || packings_.rbegin()->encoding() != encoding ||
      encoding == v1::ENCODING_INT8)
    packings_.Add()->set_encoding(encoding);
  packings_.rbegin()->set_count(packings_.rbegin()->count() + count);
}

void FrameWriter::FlushCopies() {
  if (!copies_.empty()) slices_.emplace_back(copies_);
  copies_.clear();
}

grpc::ByteBuffer FrameWriter::Serialize(const google::protobuf::MessageLite& header) {
  FlushCopies();
  const auto data_bytes = static_cast<uint32_t>(data_bytes_);
  grpc_slice prefix =
      grpc_slice_malloc(header.ByteSizeLong() + CodedOutputStream::VarintSize32(kDataTag) +
                        CodedOutputStream::VarintSize32(data_bytes));
  uint8_t* next = header.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(prefix));
  CodedOutputStream::WriteVarint32ToArray(data_bytes,
                                          CodedOutputStream::WriteTagToArray(kDataTag, next));
  slices_[0] = grpc::Slice(prefix, grpc::Slice::STEAL_REF);
  grpc::ByteBuffer message(slices_.data(), slices_.size());
  slices_.resize(1);
  data_bytes_ = 0;
  return message;
}

bool FrameReader::Parse(grpc::ByteBuffer& message, google::protobuf::MessageLite& header) {
  data_.clear();
  data_bytes_ = 0;
  other_fields_.clear();
  grpc::ProtoBufferReader slices(&message);
  CodedInputStream input(&slices);
  {
    google::protobuf::io::StringOutputStream sink(&other_fields_);
    CodedOutputStream other(&sink, /*do_eager_refresh=*/false);
    while (const uint32_t tag = input.ReadTag()) {
      if (tag != kDataTag) {
        if (!WireFormatLite::SkipField(&input, tag, &other)) return false;
        continue;
      }
      int left = 0;
      if (!input.ReadVarintSizeAsInt(&left)) return false;
      data_.clear();  // In protobuf the last occurrence of a field wins.
      data_bytes_ = left;
      while (left > 0) {
        const void* start = nullptr;
        int size = 0;
        if (!input.GetDirectBufferPointer(&start, &size)) return false;
        size = std::min(size, left);
        data_.emplace_back(static_cast<const std::byte*>(start), size);
        input.Skip(size);
        left -= size;
      }
    }
  }
  return input.ConsumedEntireMessage() && header.ParseFromString(other_fields_);
}

}  // namespace gradserve
