// Any bytes as LIBSVM, CSV, gzip or safetensors. The last byte chooses how they are read.
#include <sys/mman.h>
#include <unistd.h>

#include <iostream>

#include "client/cli/trainer/dataset.h"
#include "client/cpp/saved_session.h"

namespace gradserve {
namespace {

void ReadAsExport(const std::string& path) {
  const auto saved = client::SavedSession::Open(path);
  if (!saved.ok()) return;
  const v1::Snapshot snapshot = (*saved)->description().value_or(v1::PullResponse()).snapshot();
  for (const v1::Tensor& tensor : snapshot.tensors()) (*saved)->Take(tensor).IgnoreError();
  for (const v1::Table& table : snapshot.tables()) {
    const auto records = (*saved)->Take(table, /*state=*/true);
    std::vector<std::byte> bytes(records.ok() ? std::min<size_t>(records->data.bytes, 1 << 20) : 0);
    if (!bytes.empty()) records->data.fill(0, bytes);
  }
  (*saved)->TakeRest();
}

void ReadAsExamples(const std::string& path, uint8_t choice) {
  trainer::Options options{.file = path, .memory = 1 << 20};
  trainer::ColumnChoice& columns = options.read.columns;
  if ((choice & 1) != 0) columns.given.label = "1";
  if ((choice & 2) != 0) columns.given.text = {"text"};
  if ((choice & 4) != 0) options.read.encoding = "utf-16";
  if ((choice & 8) != 0) {  // As predict does.
    columns.needs_label = false;
    columns.knows_label = [](const std::string& label) { return label == "a"; };
    return trainer::ReadExamples(path, options.read, [](const auto&) { return absl::OkStatus(); })
        .IgnoreError();
  }
  const auto data = trainer::Dataset::Read(options);
  const auto spec = data.ok() ? (*data)->Propose(options) : data.status();
  if (spec.ok() && !trainer::ModelSpec::FromNote(spec->Note()).ok()) std::abort();
}

}  // namespace
}  // namespace gradserve

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int file = memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  std::cerr.setstate(std::ios::failbit);  // The readers' notices.
  if (size-- == 0) return 0;
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) < 0) std::abort();
  data[size] == 'S' ? gradserve::ReadAsExport(path)
                    : gradserve::ReadAsExamples(path, data[size] >> 4);
  return 0;
}
