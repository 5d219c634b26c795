#include "client/cli/trainer/reader.h"

#include <algorithm>
#include <deque>
#include <future>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/trainer/libsvm.h"
#include "client/cli/trainer/words.h"
#include "proto/wire/status.h"

namespace gradserve::trainer {
namespace {

using Parsed = std::future<absl::StatusOr<Examples>>;

// Turns the lines of a CSV file into examples.
class CsvParser {
 public:
  CsvParser(std::string path, const ColumnChoice& choice)
      : path_(std::move(path)), choice_(choice) {}

  // Empty `lines` mark the end.
  absl::StatusOr<Parsed> Start(const Lines& lines) {
    const bool at_end = lines.text.empty();
    if (pending_.text.empty()) pending_.first = lines.first;
    pending_.text += lines.text;
    // The columns are found from the whole file, or a good part of it.
    if (!columns_ && (at_end || pending_.text.size() > (1 << 19)))
      GS_RETURN_IF_ERROR(Inspect(at_end));
    std::vector<Record> records;
    if (columns_)
      records = plain_lines_ ? TakeLines(pending_) : TakeRecords(pending_, separator_, at_end);
    if (records.empty())
      return std::async(std::launch::deferred, [] { return absl::StatusOr<Examples>(Examples()); });
    return std::async(std::launch::async, &CsvParser::Parse, this, std::move(records));
  }

  ColumnNames names() const { return columns_ ? columns_->names() : ColumnNames(); }

 private:
  absl::Status Inspect(bool at_end) {
    if (pending_.text.empty()) return absl::OkStatus();
    separator_ = FindSeparator(pending_);
    absl::Status status = TryColumns(at_end);
    if (absl::IsNotFound(status) || (columns_ && columns_->width == 1)) {
      plain_lines_ = !columns_ || columns_->header.empty();
      if (plain_lines_ && separator_ != kNoSeparator)
        std::cerr << path_ << ": each line is taken as one text; for a column, pass --text\n";
      if (plain_lines_) NoteBuriedHeader();
      if (plain_lines_) columns_ = {.width = 1, .text = {0}};
      separator_ = kNoSeparator;
      return absl::OkStatus();
    }
    if (status.ok() && columns_ && columns_->guessed && last_title_line_ != 0) {
      std::cerr << path_ << ":" << last_title_line_ << ": taken to be a title or the header\n";
    }
    return status.ok() ? status
                       : absl::InvalidArgumentError(absl::StrCat(path_, ": ", status.message()));
  }

  // Below the first line, a column's name cannot be told from a text.
  void NoteBuriedHeader() const {
    Lines start{pending_.text.substr(0, 1024), pending_.first};
    for (const Record& record : TakeLines(start)) {
      for (const std::string& name : choice_.usual.text) {
        if (!absl::EqualsIgnoreCase(record.fields[0], name)) continue;
        std::cerr << path_ << ":" << record.line
                  << ": taken as a text; if it is the header, remove the lines above it\n";
      }
    }
  }

  absl::Status TryColumns(bool at_end) {
    Lines sample = pending_;
    const std::vector<Record> records = TakeRecords(sample, separator_, at_end);
    if (records.empty()) return absl::OkStatus();
    GS_ASSIGN_OR_RETURN(columns_, FindColumns(records, choice_));
    last_title_line_ = columns_->first_row == 0 ? 0 : records[columns_->first_row - 1].line;
    return absl::OkStatus();
  }

  absl::StatusOr<Examples> Parse(std::vector<Record> records) const {
    Examples examples;
    for (Record& record : records) {
      auto [line, fields, written] = std::move(record);
      // Files that were joined end to end repeat their header.
      if (line <= last_title_line_ || (fields.size() > 1 && fields == columns_->header)) continue;
      const size_t last_needed =
          std::max(std::ranges::max(columns_->text), columns_->label.value_or(0));
      if (fields.size() > columns_->width || written <= last_needed) {
        return LineError(
            path_, line,
            absl::StrCat("the row has ", written, written == 1 ? " field" : " fields",
                         "; expected ", columns_->width,
                         ". A text with a separator or a line break in it needs quotes around it"));
      }
      fields.resize(columns_->width);
      const size_t start = examples.features.size();
      for (const size_t place : columns_->text) {
        const std::optional<std::string> folded = Fold(fields[place]);
        if (!folded) return LineError(path_, line, kNotUtf8);
        AppendWords(*folded, examples.features);
      }
      if (columns_->text.size() > 1) examples.MergeRepeats(start);
      std::string label = columns_->label ? CleanLabel(std::move(fields[*columns_->label])) : "";
      if (!Fold(label)) return LineError(path_, line, kNotUtf8);
      examples.rows.push_back({line, std::move(label), examples.features.size()});
    }
    return examples;
  }

  std::string CleanLabel(std::string label) const {
    std::ranges::replace_if(label, absl::ascii_iscntrl, ' ');
    absl::RemoveExtraAsciiWhitespace(&label);
    // Spreadsheets separate with semicolons where the comma is the decimal mark.
    std::string number = Fold(label).value_or("");
    if (separator_ == ';') std::ranges::replace(number, ',', '.');
    return AsNumber(number) ? number : label;
  }

  const std::string path_;
  const ColumnChoice& choice_;
  Lines pending_;
  char separator_ = kNoSeparator;
  bool plain_lines_ = false;

  std::optional<CsvColumns> columns_;
  size_t last_title_line_ = 0;
};

}  // namespace

absl::StatusOr<FileForm> ReadExamples(const std::string& path, const ReadOptions& options,
                                      const std::function<absl::Status(const Examples&)>& take) {
  GS_ASSIGN_OR_RETURN(TextFile file, TextFile::Open(path, options.encoding));
  GS_ASSIGN_OR_RETURN(Lines lines, file.Next());
  const ColumnNames& given = options.columns.given;
  const bool libsvm = given.label.empty() && given.text.empty() && LooksLikeLibsvm(lines.text);
  const Format format = options.format.value_or(libsvm ? Format::kLibsvm : Format::kText);
  CsvParser csv(path, options.columns);
  std::deque<Parsed> parsing;
  const size_t at_once = std::min(std::thread::hardware_concurrency(), 8U) + 1;
  size_t rows = 0;
  for (bool more = true; more;) {
    more = !lines.text.empty();
    if (format == Format::kLibsvm) {
      parsing.push_back(std::async(std::launch::async, ParseLibsvm, path, std::move(lines)));
    } else {
      GS_ASSIGN_OR_RETURN(parsing.emplace_back(), csv.Start(lines));
    }
    for (; parsing.size() > (more ? at_once : 0); parsing.pop_front()) {
      GS_ASSIGN_OR_RETURN(const Examples examples, parsing.front().get());
      rows += examples.rows.size();
      GS_RETURN_IF_ERROR(take(examples));
    }
    GS_ASSIGN_OR_RETURN(lines, file.Next());
  }
  if (rows == 0) return absl::InvalidArgumentError(path + ": there are no rows in it");
  return FileForm{format, csv.names()};
}

}  // namespace gradserve::trainer
