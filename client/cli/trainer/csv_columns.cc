#include "client/cli/trainer/csv_columns.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/trainer/examples.h"
#include "client/cli/trainer/words.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {
namespace {

using Names = std::vector<std::string>;
using Places = std::vector<size_t>;

constexpr size_t kMostTitles = 20;
// The first of each wins over the others, which are equals.
const Names kLabelNames = {"label",  "labels",    "category", "class",  "target",
                           "intent", "sentiment", "topic",    "rating", "score"};
const Names kTextNames = {"text", "sentence", "review", "message",   "content",
                          "body", "comment",  "tweet",  "utterance", "query"};

const std::string& Cell(const Record& record, size_t column) {
  static const std::string empty;
  return column < record.fields.size() ? record.fields[column] : empty;
}

std::string CellsText(const Record& record) {
  const size_t shown = std::min<size_t>(record.fields.size(), 20);
  const auto quote = [](std::string* out, const std::string& field) { *out += Quote(field); };
  return absl::StrCat(
      "line ", record.line, " has ",
      absl::StrJoin(record.fields.begin(), record.fields.begin() + shown, ", ", quote));
}

absl::Status AskFor(const char* flags, const Record& record) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot tell which column is which; name them with ", flags,
                   ", or number them from 1 (", CellsText(record), ")"));
}

// Ignores letter case, and takes a space, '_' and '-' as the same.
Places Named(const Record& record, std::span<const std::string> names) {
  const auto plain = [](const std::string& name) {
    std::string folded = Fold(name).value_or(name);
    std::ranges::replace_if(
        folded, [](char letter) { return letter == '_' || letter == '-'; }, ' ');
    return std::string(absl::StripAsciiWhitespace(folded));
  };
  Places places;
  for (const std::string& name : names) {
    for (size_t i = 0; i < record.fields.size() && !name.empty(); ++i) {
      if (plain(record.fields[i]) == plain(name)) places.push_back(i);
    }
  }
  return places;
}

// What a record says, taken as the header, of the label's or the text's place.
struct Match {
  Match(const Record& record, const Names& given, const Names& usual, const Names& common) {
    const Names& asked = given.empty() ? usual : given;
    places = Named(record, asked);
    sure = !places.empty();
    unique = places.size() == asked.size();
    if (sure || !given.empty()) return;
    places = Named(record, std::span(common).first(1));
    if (places.empty()) places = Named(record, common);
    unique = places.size() == 1;
  }

  Places places;
  bool sure = false;    // It did not merely have a common name.
  bool unique = false;  // There is one place for each name.
};

Names AsList(const std::string& name) { return name.empty() ? Names() : Names{name}; }

// Empty unless each of `names` is a column's number.
Places Numbered(const Names& names) {
  Places places;
  for (const std::string& name : names) {
    size_t number = 0;
    if (!absl::SimpleAtoi(name, &number) || number == 0) return {};
    places.push_back(number - 1);
  }
  return places;
}

// The columns that any of `records` fills.
Places Filled(std::span<const Record> records) {
  std::set<size_t> filled;
  for (const Record& record : records) {
    for (size_t i = 0; i < record.fields.size(); ++i) {
      if (!record.fields[i].empty()) filled.insert(i);
    }
  }
  return {filled.begin(), filled.end()};
}

size_t UsualWidth(std::span<const Record> records) {
  std::map<size_t, size_t> counts;
  for (const Record& record : records) ++counts[record.written_fields];
  const auto rank = [](const auto& entry) { return std::pair(entry.second, entry.first); };
  return std::ranges::max_element(counts, {}, rank)->first;
}

// Of two columns, takes the one that is left for the part that is missing.
void Complete(CsvColumns& columns, Places filled, bool needs_label) {
  std::erase_if(filled, [&](size_t place) {
    return place == columns.label || std::ranges::count(columns.text, place) > 0;
  });
  if (filled.size() != 1) return;
  if (columns.text.empty()) {
    columns.text = filled;
  } else if (!columns.label && needs_label) {
    columns.label = filled[0];
  }
}

absl::StatusOr<std::optional<CsvColumns>> ByHeader(std::span<const Record> records,
                                                   const ColumnChoice& choice) {
  const Names given_label = AsList(choice.given.label);
  for (size_t i = 0; i < std::min(records.size(), kMostTitles); ++i) {
    const Record& record = records[i];
    const Match label(record, given_label, AsList(choice.usual.label), kLabelNames);
    const Match text(record, choice.given.text, choice.usual.text, kTextNames);
    const bool both = !label.places.empty() && !text.places.empty();
    const bool text_alone = i == 0 && !choice.needs_label && !text.places.empty();
    if (!both && !label.sure && !text.sure && !text_alone) continue;
    if ((choice.needs_label || i > 0) && Filled({&record, 1}).size() == 1)
      continue;  // A title or a text.

    CsvColumns columns{i + 1, record.fields, std::max(record.written_fields, record.fields.size())};
    const Places label_places =
        label.unique && !label.places.empty() ? label.places : Numbered(given_label);
    if (!label_places.empty()) columns.label = label_places[0];
    columns.text = text.unique && !text.places.empty() ? text.places : Numbered(choice.given.text);
    if ((!columns.label && !given_label.empty()) ||
        (columns.text.empty() && !choice.given.text.empty())) {
      return absl::InvalidArgumentError(
          "a column that --label or --text names is missing or repeated (" + CellsText(record) +
          ")");
    }
    Complete(columns, Filled({&record, 1}), choice.needs_label);
    if (columns.text.empty()) return AskFor("--text", record);
    if (!columns.label && choice.needs_label) return AskFor("--label", record);
    return columns;
  }
  return std::nullopt;
}

// A label column has few values or numbers, and short ones. Lower is likelier.
auto LabelRank(std::span<const Record> records, size_t column) {
  std::set<std::string> values;
  size_t bytes = 0;
  bool numbers = true;
  for (const Record& record : records.subspan(records.size() > 1 ? 1 : 0)) {
    values.insert(Cell(record, column));
    bytes += Cell(record, column).size();
    numbers &= std::ranges::none_of(Cell(record, column), absl::ascii_isalpha) &&
               std::ranges::any_of(Cell(record, column), absl::ascii_isdigit);
  }
  return std::tuple(!numbers, values.size(), bytes);
}

// Whether the first record's label stands out from the others, as a name that we do not know would.
bool StartsWithHeader(std::span<const Record> records, size_t label, const ColumnChoice& choice) {
  const std::string& first = Cell(records[0], label);
  const auto too_long = [](const std::string& name) {
    return std::ranges::count(name, ' ') > 3 || name.size() > 64;
  };
  if (AsNumber(Fold(first).value_or("")) || first.empty() ||
      std::ranges::any_of(records[0].fields, too_long))
    return false;
  if (choice.knows_label) return !choice.knows_label(first);
  const auto same = [&](const Record& record) { return Cell(record, label) == first; };
  const auto [has_words, values, bytes] = LabelRank(records, label);
  return std::ranges::none_of(records.subspan(1), same) &&
         (!has_words || 3 * values <= records.size());
}

absl::StatusOr<CsvColumns> ByContent(std::span<const Record> records, const ColumnChoice& choice) {
  CsvColumns columns{
      .width = UsualWidth(records), .text = Numbered(choice.given.text), .guessed = true};
  const auto is_title = [&](const Record& record) { return Filled({&record, 1}).size() == 1; };
  while (columns.width > 1 && columns.first_row < std::min(records.size() - 1, kMostTitles) &&
         is_title(records[columns.first_row])) {
    ++columns.first_row;
  }
  records = records.subspan(columns.first_row);
  if (const Places label = Numbered(AsList(choice.given.label)); !label.empty())
    columns.label = label[0];
  if ((!columns.label && !choice.given.label.empty()) ||
      columns.text.size() != choice.given.text.size()) {
    return absl::InvalidArgumentError("no header has the columns that --label and --text name (" +
                                      CellsText(records[0]) + ")");
  }
  Places filled = Filled(records);
  std::erase_if(filled, [&](size_t place) { return place >= columns.width; });
  if (!columns.label && columns.text.empty() && filled.size() == 2) {
    columns.label =
        std::ranges::min(filled, {}, [&](size_t place) { return LabelRank(records, place); });
    const size_t text = filled[0] + filled[1] - *columns.label;
    const auto [has_words, labels, bytes] = LabelRank(records, *columns.label);
    const auto whole = [&](const Record& record) {
      return std::ranges::all_of(Cell(record, *columns.label), absl::ascii_isdigit);
    };
    const bool counts_rows = labels > 20 && labels + 1 == records.size() &&
                             std::ranges::all_of(records.subspan(1), whole);
    if (choice.needs_label && (counts_rows || !std::get<0>(LabelRank(records, text))))
      return AskFor("--label and --text", records[0]);
  }
  const auto has_known_labels = [&](size_t place) {
    const auto known = [&](const Record& record) {
      return choice.knows_label(Cell(record, place));
    };
    return 2 * std::ranges::count_if(records, known) >= std::ssize(records);
  };
  if (!choice.needs_label && columns.text.empty() && choice.given.label.empty() &&
      (filled.size() < 2 || std::ranges::none_of(filled, has_known_labels))) {
    return absl::NotFoundError("no column has the model's labels");
  }
  Complete(columns, filled, choice.needs_label);
  if (choice.needs_label && filled.size() < 2) {
    return absl::InvalidArgumentError(
        "expected LIBSVM rows, or a label and a text with a comma, semicolon, tab or | between "
        "them (" +
        CellsText(records[0]) + ")");
  }
  if (columns.text.empty() || (!columns.label && choice.needs_label))
    return AskFor("--label and --text", records[0]);
  if (columns.label && StartsWithHeader(records, *columns.label, choice)) {
    columns.header = records[0].fields;
    ++columns.first_row;
  }
  return columns;
}

}  // namespace

ColumnNames CsvColumns::names() const {
  const auto name = [&](size_t place) {
    return place < header.size() ? header[place] : std::string();
  };
  ColumnNames names{label ? name(*label) : ""};
  std::ranges::transform(text, std::back_inserter(names.text), name);
  std::erase(names.text, "");
  return names;
}

absl::StatusOr<CsvColumns> FindColumns(std::span<const Record> records,
                                       const ColumnChoice& choice) {
  GS_ASSIGN_OR_RETURN(std::optional<CsvColumns> columns, ByHeader(records, choice));
  if (!columns) {
    GS_ASSIGN_OR_RETURN(columns, ByContent(records, choice));
  }
  for (const size_t place : columns->text) {
    if (place == columns->label)
      return absl::InvalidArgumentError("the label's column cannot be text too");
  }
  if (std::max(std::ranges::max(columns->text), columns->label.value_or(0)) >= columns->width) {
    return absl::InvalidArgumentError(absl::StrCat("it has only ", columns->width, " columns"));
  }
  return *std::move(columns);
}

}  // namespace gradserve::trainer
