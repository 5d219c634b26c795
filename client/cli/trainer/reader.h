// Reads the examples of a file in either format, parsing on all cores.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/trainer/csv_columns.h"
#include "client/cli/trainer/examples.h"

namespace gradserve::trainer {

enum class Format { kLibsvm, kText };

struct ReadOptions {
  std::optional<Format> format;  // Otherwise by the file's content.
  std::string encoding;
  ColumnChoice columns;
};

// What a file turned out to be.
struct FileForm {
  Format format = Format::kLibsvm;
  ColumnNames columns;
};

// Calls `take` on this thread, in the file's order. A file with no rows is an error.
absl::StatusOr<FileForm> ReadExamples(const std::string& path, const ReadOptions& options,
                                      const std::function<absl::Status(const Examples&)>& take);

}  // namespace gradserve::trainer
