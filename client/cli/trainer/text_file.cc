#include "client/cli/trainer/text_file.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "client/cli/trainer/examples.h"
#include "proto/wire/posix.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::trainer {
namespace {

size_t CountLines(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find('\n', at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace

absl::StatusOr<TextFile> TextFile::Open(const std::string& path, const std::string& encoding) {
  TextFile file;
  file.path_ = path;
  file.file_.reset(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file.file_) return FileError("open", path);
  gzbuffer(file.file_.get(), 128 << 10);
  if (encoding.empty()) return file;
  iconv_t decoder = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(decoder) == -1) {
    return absl::InvalidArgumentError("no encoding is named " + Quote(encoding));
  }
  file.decoder_.reset(decoder, iconv_close);
  return file;
}

absl::StatusOr<Lines> TextFile::Next() {
  std::string text = std::exchange(unfinished_line_, {});
  while (true) {
    GS_ASSIGN_OR_RETURN(const bool more, AppendTo(text));
    if (!more) break;
    // A '\r' at the very end may be half of "\r\n".
    const size_t last =
        text.size() < 2 ? std::string::npos : text.find_last_of("\r\n", text.size() - 2);
    if (last != std::string::npos) {
      const size_t end = last + (text[last + 1] == '\n' ? 2 : 1);
      unfinished_line_ = text.substr(end);
      text.resize(end);
      break;
    }
    if (text.size() > kMaxLineBytes) {
      return LineError(path_, line_, "the line is longer than " + BytesText(kMaxLineBytes));
    }
  }
  // Files that were joined end to end have a byte order mark each.
  if (text.find("\xEF\xBB\xBF") != std::string::npos)
    absl::StrReplaceAll({{"\xEF\xBB\xBF", ""}}, &text);
  if (text.find('\r') != std::string::npos)
    absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    return LineError(path_, line_ + CountLines({text.data(), zero}),
                     std::string("there is a NUL byte, so ") + kNotUtf8);
  }
  if (!text.empty() && text.back() != '\n') text += '\n';
  const size_t first = std::exchange(line_, line_ + CountLines(text));
  return Lines{std::move(text), first};
}

absl::StatusOr<bool> TextFile::AppendTo(std::string& text) {
  if (!decoder_) return AppendBytesTo(text);
  GS_ASSIGN_OR_RETURN(const bool more, AppendBytesTo(undecoded_));
  char* in = undecoded_.data();
  size_t in_left = undecoded_.size();
  size_t room = 4 * in_left;
  text.resize(text.size() + room);
  char* out = text.data() + text.size() - room;
  const bool stopped = iconv(decoder_.get(), &in, &in_left, &out, &room) == SIZE_MAX;
  const bool invalid = stopped && (errno == EILSEQ || !more);
  text.resize(text.size() - room);
  undecoded_.erase(0, undecoded_.size() - in_left);
  if (invalid)
    return LineError(path_, line_ + CountLines(text), "this is not in the given encoding");
  return more;
}

absl::StatusOr<bool> TextFile::AppendBytesTo(std::string& bytes) {
  constexpr int kAtOnce = 1 << 20;
  const size_t start = bytes.size();
  bytes.resize(start + kAtOnce);
  const int count = gzread(file_.get(), &bytes[start], kAtOnce);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) return FileError("read", path_);
  if (error != Z_OK)
    return absl::InvalidArgumentError(path_ + ": the gzip data is damaged or cut short");
  bytes.resize(start + count);
  return count > 0;
}

}  // namespace gradserve::trainer
