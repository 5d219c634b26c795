#include "client/cli/trainer/examples.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace gradserve::trainer {

void Examples::MergeRepeats(size_t start) {
  std::ranges::stable_sort(features.begin() + start, features.end(), {}, &Feature::key);
  size_t end = start;
  for (size_t i = start; i < features.size(); ++i) {
    if (end > start && features[end - 1].key == features[i].key) {
      features[end - 1].value += features[i].value;
    } else {
      features[end++] = features[i];
    }
  }
  features.resize(end);
}

absl::Status LineError(const std::string& path, size_t line, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(path, ":", line, ": ", std::string(cause)));
}

[[gnu::flatten]] const char* ParseNumber(const char* begin, const char* end, double& value) {
  if (end - begin > 1 && begin[0] == '+' && begin[1] != '-') ++begin;
  const auto [rest, error] = fast_float::from_chars(begin, end, value);
  return error == std::errc() && std::abs(value) <= kMaxValue ? rest : nullptr;
}

std::optional<double> AsNumber(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  if (text.empty() || ParseNumber(text.data(), end, value) != end) return std::nullopt;
  return value;
}

}  // namespace gradserve::trainer
