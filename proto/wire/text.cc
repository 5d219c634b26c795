#include "proto/wire/text.h"

#include <array>
#include <charconv>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace gradserve {

std::string Quote(std::string_view text) {
  size_t length = std::min<size_t>(text.size(), 200);
  // Protobuf rejects a string that ends inside a UTF-8 character.
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape({text.data(), length}),
                      length < text.size() ? "...\"" : "\"");
}

std::string ShapeText(std::span<const int64_t> shape) {
  const auto shown = shape.first(std::min<size_t>(shape.size(), 32));
  return absl::StrCat("[", absl::StrJoin(shown.begin(), shown.end(), ", "),
                      shown.size() < shape.size() ? ", ...]" : "]");
}

std::string BytesText(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024; amount /= 1024) ++unit;
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

std::string NumberText(double value) {
  std::array<char, 32> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::general).ptr};
}

}  // namespace gradserve
