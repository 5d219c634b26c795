#include "server/session/assembler.h"

#include "absl/strings/str_cat.h"
#include "proto/wire/calls.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

absl::Status ListsValues(const std::string& name) {
  return absl::InvalidArgumentError("tensor " + Quote(name) +
                                    " lists values; on a stream they are expected in data");
}

}  // namespace

absl::Status CheckHeader(const v1::ExchangeRequest& header, const MemoryBudget& memory) {
  if (header.call_case() == v1::ExchangeRequest::CALL_NOT_SET) {
    return absl::InvalidArgumentError(
        "a chunk arrived outside a request; expected a message that sets a call");
  }
  if (header.total_bytes() % sizeof(float) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("total_bytes is ", header.total_bytes(), "; expected a multiple of 4"));
  }
  for (const v1::Tensor* tensor : TensorsOf(header)) {
    if (!tensor->values().empty()) return ListsValues(tensor->name());
  }
  for (const auto* listed : {&header.step().rows(), &header.edit().load_rows()}) {
    for (const v1::Rows& rows : *listed) {
      if (!rows.values().empty()) return ListsValues(rows.name());
    }
  }
  return memory.CouldFit(header.total_bytes());
}

absl::Status AppendChunk(const v1::ExchangeRequest& message, Pieces data, Payload& payload) {
  const size_t expected = payload.received_bytes();
  if (message.offset() != expected) {
    return absl::InvalidArgumentError(
        absl::StrCat("a chunk is ", message.offset() < expected ? "repeated" : "missing",
                     ": got offset ", message.offset(), "; expected ", expected));
  }
  GS_ASSIGN_OR_RETURN(const size_t size, UnpackedBytes(message.packing(), data));
  const size_t end = expected + size;
  if (end > payload.bytes() || (!message.more() && end < payload.bytes())) {
    return absl::InvalidArgumentError(
        absl::StrCat(end > payload.bytes() ? "the data runs on to byte " : "the data ends at byte ",
                     end, "; expected ", payload.bytes(), " as total_bytes says"));
  }
  Unpack(message.packing(), data, [&](std::span<const std::byte> piece) { payload.Append(piece); });
  return absl::OkStatus();
}

}  // namespace gradserve
