// The safetensors format: a JSON header, then each tensor's bytes.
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

// The bytes that precede the data of float32 tensors that lie in this order.
absl::StatusOr<std::string> SafetensorsHeader(
    const std::vector<std::pair<std::string, Shape>>& tensors, const Metadata& metadata);

// A file mapped into memory. Tensors of other real types are converted to float32.
class SafetensorsFile {
 public:
  static absl::StatusOr<SafetensorsFile> Open(const std::string& path);

  // In the order of their data. They point into this object.
  const std::vector<Input>& tensors() const { return tensors_; }
  const Metadata& metadata() const { return metadata_; }

 private:
  // Throws the JSON library's exceptions.
  absl::Status Parse(std::span<const std::byte> file);

  std::shared_ptr<void> mapping_;
  std::vector<std::unique_ptr<Vector>> converted_;
  std::vector<Input> tensors_;
  Metadata metadata_;
};

}  // namespace gradserve
