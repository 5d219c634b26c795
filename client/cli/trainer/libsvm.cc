#include "client/cli/trainer/libsvm.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {
namespace {

bool IsBlank(char letter) { return letter == ' ' || letter == '\t'; }
bool EndsRow(char letter) { return letter == '\n' || letter == '#'; }
bool EndsToken(char letter) { return IsBlank(letter) || EndsRow(letter); }

// These rely on the '\n' that ends every line.
const char* SkipBlanks(const char* at) {
  while (IsBlank(*at)) ++at;
  return at;
}

std::string_view TokenAt(const char* at) {
  const char* end = at;
  while (!EndsToken(*end)) ++end;
  return {at, end};
}

bool IsQueryId(std::string_view token) {
  return absl::StartsWithIgnoreCase({token.data(), token.size()}, "qid:");
}

// Returns the feature's end, or null.
const char* ParseFeature(const char* at, const char* end, Feature& feature) {
  const auto [colon, error] = std::from_chars(at, end, feature.key);
  if (error != std::errc() || *colon != ':' || feature.key == kBiasKey) return nullptr;
  at = ParseNumber(colon + 1, end, feature.value);
  return at != nullptr && EndsToken(*at) ? at : nullptr;
}

std::string FeatureProblem(std::string_view token) {
  const size_t colon = token.find(':');
  const auto digits =
      static_cast<size_t>(std::ranges::find_if_not(token, absl::ascii_isdigit) - token.begin());
  if (colon != digits || digits == 0 || digits > 19) {
    return "cannot read " + Quote(token) +
           "; expected INDEX:VALUE, with a whole index from 0 to 2^64 - 2";
  }
  return "the value in " + Quote(token) + " is not a number between -1e30 and 1e30" +
         (token.find(',') != std::string_view::npos ? "; write decimals with a point" : "");
}

std::string LabelProblem(std::string_view label) {
  if (label.find(',') == std::string_view::npos)
    return "the label " + Quote(label) + " is not a number";
  return "the label " + Quote(label) +
         " has a comma; a row takes one label, and decimals take a point";
}

}  // namespace

bool LooksLikeLibsvm(std::string_view text) {
  int lines = 0;
  int alike = 0;
  for (; !text.empty() && lines < 100; text.remove_prefix(text.find('\n') + 1)) {
    const char* at = SkipBlanks(text.data());
    if (EndsRow(*at)) continue;
    const std::string_view label = TokenAt(at);
    const std::string_view next = TokenAt(SkipBlanks(at + label.size()));
    if (next.empty() && AsNumber(label)) continue;
    const size_t colon = next.find(':');
    ++lines;
    alike += colon != std::string_view::npos && (AsNumber(next.substr(0, colon)) || IsQueryId(next))
                 ? 1
                 : 0;
  }
  return 2 * alike >= lines;
}

absl::StatusOr<Examples> ParseLibsvm(const std::string& path, const Lines& lines) {
  Examples examples;
  examples.features.reserve(lines.text.size() / 8);
  const char* const end = lines.text.data() + lines.text.size();
  size_t line = lines.first;
  for (const char* at = lines.text.data(); at != end; at = std::find(at, end, '\n') + 1, ++line) {
    at = SkipBlanks(at);
    if (EndsRow(*at)) continue;
    std::string_view label = TokenAt(at);
    if (label.find(':') != std::string_view::npos) label = {};
    if (!label.empty() && !AsNumber(label)) return LineError(path, line, LabelProblem(label));
    const size_t start = examples.features.size();
    bool rising = true;
    for (at = SkipBlanks(at + label.size()); !EndsRow(*at); at = SkipBlanks(at)) {
      Feature feature{};
      const char* next = ParseFeature(at, end, feature);
      if (next == nullptr) {
        const std::string_view token = TokenAt(at);
        if (!IsQueryId(token)) return LineError(path, line, FeatureProblem(token));
        next = at + token.size();
      } else if (feature.value != 0) {
        rising &= examples.features.size() == start || examples.features.back().key < feature.key;
        examples.features.push_back(feature);
      }
      at = next;
    }
    if (!rising) examples.MergeRepeats(start);
    examples.rows.push_back({line, std::string(label), examples.features.size()});
  }
  return examples;
}

}  // namespace gradserve::trainer
