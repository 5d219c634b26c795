#include "server/storage/header.h"

#include "absl/strings/str_cat.h"
#include "proto/wire/checksum.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

struct Header {
  Magic magic;
  uint64_t format;
  HeaderFields fields;
  uint64_t checksum;

  uint64_t Expected() const { return Checksum(BytesOf(*this).first(offsetof(Header, checksum))); }
};
static_assert(sizeof(Header) == kHeaderBytes);

}  // namespace

absl::Status WriteHeader(File& file, Magic magic, const HeaderFields& fields) {
  Header header{magic, kFormatVersion, fields, 0};
  header.checksum = header.Expected();
  return file.Write(0, std::array{BytesOf(header)});
}

absl::StatusOr<HeaderFields> ReadHeader(File& file, Magic magic, const std::string& path) {
  Header header{};
  GS_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(&header, 1))));
  if (header.magic != magic || header.checksum != header.Expected()) {
    return Damaged(path, "its header fails its checksum");
  }
  if (header.format != kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(Quote(path), " has format ", header.format,
                                                      ", which needs a newer gradserve"));
  }
  return header.fields;
}

absl::Status Damaged(const std::string& path, const std::string& how) {
  return absl::DataLossError(absl::StrCat(Quote(path), " is damaged: ", how));
}

}  // namespace gradserve
