// Splits CSV and TSV into records. No packaged parser takes both RFC 4180's quotes and the stray
// ones of hand-made TSV, and keeps line numbers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/cli/trainer/text_file.h"

namespace gradserve::trainer {

// As a separator: each record is one field.
inline constexpr char kNoSeparator = '\n';

struct Record {
  size_t line;
  // Trimmed, and without the empty ones at the end.
  std::vector<std::string> fields;
  size_t written_fields = 0;  // With those.
};

// Takes the records that are whole out of `lines`, and drops the empty ones. Unless `at_end`, what
// follows an open quote stays.
std::vector<Record> TakeRecords(Lines& lines, char separator, bool at_end);

// Takes each line as it is, an empty one too.
std::vector<Record> TakeLines(Lines& lines);

// The one that most of the first records agree on, or that a line "sep=;" names.
char FindSeparator(const Lines& lines);

}  // namespace gradserve::trainer
