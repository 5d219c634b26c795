#include "server/session/limits.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::Status CheckName(const char* kind, std::string_view name, size_t max_bytes) {
  bool valid = !name.empty() && name.size() <= max_bytes;
  for (size_t i = 0; valid && i < name.size(); ++i) {
    const bool c1_control = i > 0 && name[i - 1] == '\xC2' && (name[i] & 0xE0) == 0x80;
    valid = !absl::ascii_iscntrl(name[i]) && !c1_control;
  }
  if (valid) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the ", kind, " name is ", Quote(name),
                                                 "; expected 1 to ", max_bytes,
                                                 " bytes with no control character"));
}

}  // namespace gradserve
