#include "client/cli/trainer/words.h"

#include <utf8proc.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "proto/wire/checksum.h"
#include "proto/wire/rows.h"

namespace gradserve::trainer {
namespace {

enum class Role { kGap, kLetter, kWord };

const utf8proc_uint8_t* Utf8(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

Role RoleOf(utf8proc_int32_t code) {
  if (code < 0x80)
    return absl::ascii_isalnum(code) ? Role::kLetter : code == '$' ? Role::kWord : Role::kGap;
  const utf8proc_category_t category = utf8proc_category(code);
  // Thai and Lao, Myanmar, Khmer, and then kana and the ideographs.
  const bool unspaced = (code >= 0xE00 && code < 0xF00) || (code >= 0x1000 && code < 0x10A0) ||
                        (code >= 0x1780 && code < 0x1800) || (code >= 0x3040 && code < 0xA000) ||
                        code >= 0x20000;
  if (category == UTF8PROC_CATEGORY_SO || category == UTF8PROC_CATEGORY_SC) return Role::kWord;
  if (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_NO) return Role::kGap;
  return unspaced ? Role::kWord : Role::kLetter;
}

}  // namespace

std::optional<std::string> Fold(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isascii))
    return absl::AsciiStrToLower({text.data(), text.size()});
  utf8proc_uint8_t* folded = nullptr;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  const utf8proc_ssize_t size = utf8proc_map(Utf8(text), std::ssize(text), &folded, options);
  const std::unique_ptr<void, decltype(&std::free)> owner(folded, std::free);
  if (size < 0) return std::nullopt;
  return std::string(folded, folded + size);
}

void AppendWords(std::string_view folded, std::vector<Feature>& features) {
  const size_t first = features.size();
  uint64_t previous = 0;
  const auto add = [&](size_t begin, size_t end) {
    if (begin == end) return;
    const uint64_t key = Checksum(std::as_bytes(std::span(folded).subspan(begin, end - begin)));
    if (features.size() > first) features.push_back({MixBits(previous) + key, 0.5});
    features.push_back({previous = key, 1});
  };
  size_t word = 0;
  for (size_t at = 0, next = 0; at < folded.size(); at = next) {
    utf8proc_int32_t code = Utf8(folded)[at];
    next = at +
           (code < 0x80 ? 1 : utf8proc_iterate(Utf8(folded) + at, std::ssize(folded) - at, &code));
    const Role role = RoleOf(code);
    if (role == Role::kLetter) continue;
    add(std::exchange(word, next), at);
    if (role == Role::kWord) add(at, next);
  }
  add(word, folded.size());
  std::ranges::sort(features.begin() + first, features.end(), {}, &Feature::key);
  const auto same = [](const Feature& a, const Feature& b) { return a.key == b.key; };
  features.erase(std::unique(features.begin() + first, features.end(), same), features.end());
}

}  // namespace gradserve::trainer
