#include "client/cli/trainer/csv.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace gradserve::trainer {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

size_t FindClosingQuote(std::string_view text, size_t opening) {
  size_t at = text.find('"', opening + 1);
  while (at != kNowhere && text[at + 1] == '"') at = text.find('"', at + 2);
  return at;
}

// Two stray quotes in different rows would swallow the rows between them. Those all have the same
// number of separators, which the lines of a text seldom do.
bool SpansRows(std::string_view text, size_t opening, size_t closing, char separator) {
  if (text.find('\n', opening) > closing || separator == kNoSeparator) return false;
  std::optional<ptrdiff_t> usual;
  ptrdiff_t lines = 0;
  for (size_t at = text.rfind('\n', opening) + 1; at <= closing; ++lines) {
    const std::string_view line = text.substr(at, text.find('\n', at) - at);
    const ptrdiff_t count = std::ranges::count(line, separator);
    if (count == 0 || count != usual.value_or(count)) return false;
    usual = count;
    at += line.size() + 1;
  }
  // Between two quotes in one column lie as many separators as in the rows that they cross.
  const ptrdiff_t inside = std::ranges::count(text.substr(opening, closing - opening), separator);
  return lines >= (separator == ',' ? 8 : 2) && inside >= *usual * (lines - 1);
}

// Reads the field at `at`, and returns the place of the separator or '\n' after it. kNowhere if
// that may lie past the text. A quote that does not enclose the field is a part of it.
size_t ReadField(std::string_view text, size_t at, char separator, bool at_end,
                 std::string& field) {
  const auto ends_field = [&](char letter) { return letter == separator || letter == '\n'; };
  const size_t start = text.find_first_not_of(' ', at);
  if (text[start] == '"') {
    const size_t closing = FindClosingQuote(text, start);
    if (closing == kNowhere && !at_end && text.size() - start < kMaxLineBytes) return kNowhere;
    const size_t end = closing == kNowhere ? kNowhere : text.find_first_not_of(' ', closing + 1);
    const std::string_view inside = text.substr(start + 1, closing - start - 1);
    if (end != kNowhere && ends_field(text[end]) && !SpansRows(text, start, closing, separator)) {
      field = absl::StrReplaceAll({inside.data(), inside.size()}, {{"\"\"", "\""}});
      return end;
    }
  }
  const size_t end = std::find_if(text.begin() + start, text.end(), ends_field) - text.begin();
  field = text.substr(start, end - start);
  return end;
}

}  // namespace

std::vector<Record> TakeRecords(Lines& lines, char separator, bool at_end) {
  const std::string_view text = lines.text;
  std::vector<Record> records;
  size_t taken = 0;
  while (taken < text.size()) {
    Record record{lines.first};
    size_t end = taken - 1;
    do {
      end = ReadField(text, end + 1, separator, at_end, record.fields.emplace_back());
      absl::StripAsciiWhitespace(&record.fields.back());
    } while (end != kNowhere && text[end] != '\n');
    if (end == kNowhere) break;
    lines.first += std::ranges::count(text.substr(taken, end + 1 - taken), '\n');
    const bool empty_text = separator == kNoSeparator && text[taken] == '"';
    taken = end + 1;
    record.written_fields = record.fields.size();
    while (!record.fields.empty() && record.fields.back().empty()) record.fields.pop_back();
    if (!record.fields.empty() || empty_text) records.push_back(std::move(record));
  }
  lines.text.erase(0, taken);
  return records;
}

std::vector<Record> TakeLines(Lines& lines) {
  std::vector<Record> records;
  for (size_t at = 0, end = 0; (end = lines.text.find('\n', at)) != kNowhere; at = end + 1) {
    records.push_back({lines.first++, {lines.text.substr(at, end - at)}, 1});
  }
  lines.text.clear();
  return records;
}

char FindSeparator(const Lines& lines) {
  if (lines.text.starts_with("sep=") && lines.text.find('\n') == 5) return lines.text[4];
  const size_t end = lines.text.find('\n', std::min<size_t>(64 << 10, lines.text.size() - 1)) + 1;
  char best = kNoSeparator;
  double best_share = 0.3;
  // Text is full of commas, so they come last.
  for (const char separator : {'\t', ';', '|', ','}) {
    Lines sample{lines.text.substr(0, end)};
    const std::vector<Record> records = TakeRecords(sample, separator, end == lines.text.size());
    std::map<size_t, double> counts;
    for (const Record& record : records) ++counts[record.written_fields];
    counts.erase(1);
    for (const auto& [fields, count] : counts) {
      const double share = count / static_cast<double>(records.size());
      if (share <= best_share) continue;
      best = separator;
      best_share = share;
    }
  }
  return best;
}

}  // namespace gradserve::trainer
