// Reads a file, gzipped or not, once from start to end, so a pipe will do. Not thread-safe.
#pragma once

#include <iconv.h>
#include <zlib.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace gradserve::trainer {

inline constexpr size_t kMaxLineBytes = 64 << 20;
inline constexpr const char* kNotUtf8 =
    "this is not UTF-8 text; save it as UTF-8, or pass its --encoding, such as windows-1252 or "
    "utf-16";

// Whole lines, each ending in '\n' whatever it ended in.
struct Lines {
  std::string text;
  size_t first = 1;
};

class TextFile {
 public:
  // An empty `encoding` is UTF-8.
  static absl::StatusOr<TextFile> Open(const std::string& path, const std::string& encoding);

  // About a megabyte. Empty at the end.
  absl::StatusOr<Lines> Next();

 private:
  // False at the end.
  absl::StatusOr<bool> AppendTo(std::string& text);
  absl::StatusOr<bool> AppendBytesTo(std::string& bytes);

  std::string path_;
  std::shared_ptr<gzFile_s> file_;
  std::shared_ptr<void> decoder_;
  std::string undecoded_;
  std::string unfinished_line_;
  size_t line_ = 1;
};

}  // namespace gradserve::trainer
