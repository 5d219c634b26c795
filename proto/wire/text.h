// How names, shapes and sizes appear in messages and logs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gradserve {

// Quotes a user's text, with control characters escaped and a very long text cut short.
std::string Quote(std::string_view text);

// "[784, 128]"
std::string ShapeText(std::span<const int64_t> shape);

// "1.5 GiB"
std::string BytesText(uint64_t bytes);

// The shortest text that reads back as the same number.
std::string NumberText(double value);

// Of UTF-8.
inline size_t CountCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace gradserve
