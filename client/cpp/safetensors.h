// The safetensors format: a JSON header, then each tensor's bytes. Not thread-safe.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/tensor.h"

namespace gradserve {

using Metadata = std::map<std::string, std::string>;

// A tensor as it is stored.
struct StoredTensor {
  std::string name;
  std::string type;  // Such as "F32".
  Shape shape;
  uint64_t start = 0;  // In the file.
  uint64_t bytes = 0;
};

// Gives each tensor its place, and returns the bytes that precede the data. Tensors of one type
// keep their order.
absl::StatusOr<std::string> LayOutSafetensors(std::span<StoredTensor> tensors,
                                              const Metadata& metadata);

// A file mapped into memory.
class SafetensorsFile {
 public:
  static absl::StatusOr<SafetensorsFile> Open(const std::string& path);

  // In the order of their data.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  // These two point into this object. The second converts to float32 if need be.
  const std::byte* Bytes(const StoredTensor& tensor) const {
    return static_cast<const std::byte*>(mapping_.get()) + tensor.start;
  }
  Input Floats(const StoredTensor& tensor);
  const Metadata& metadata() const { return metadata_; }

 private:
  // Throws the JSON library's exceptions.
  absl::Status Parse(std::span<const std::byte> file);

  std::shared_ptr<void> mapping_;
  std::vector<std::unique_ptr<Vector>> converted_;
  std::vector<StoredTensor> tensors_;
  Metadata metadata_;
};

}  // namespace gradserve
