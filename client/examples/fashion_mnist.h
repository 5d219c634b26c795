// Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research) as Debian packages it.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "client/cpp/tensor.h"

namespace example {

inline constexpr int kPixels = 28 * 28;
inline constexpr int kClasses = 10;

struct Dataset {
  Eigen::Matrix<uint8_t, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> images;
  std::vector<uint8_t> labels;
};

inline void ReadIdx(const std::string& path, int header_bytes, uint8_t* data, int size) {
  gzFile file = gzopen(path.c_str(), "rb");
  const bool whole = file != nullptr && gzseek(file, header_bytes, SEEK_SET) == header_bytes &&
                     gzread(file, data, size) == size;
  gzclose(file);
  if (!whole) throw std::runtime_error("cannot read " + path + "; install dataset-fashion-mnist");
}

// `part` is "train" with 60,000 images, or "t10k" with 10,000.
inline Dataset Load(const std::string& directory, const std::string& part, int count) {
  Dataset data{{count, kPixels}, std::vector<uint8_t>(count)};
  const std::string prefix = directory + "/" + part;
  ReadIdx(prefix + "-images-idx3-ubyte.gz", 16, data.images.data(), count * kPixels);
  ReadIdx(prefix + "-labels-idx1-ubyte.gz", 8, data.labels.data(), count);
  return data;
}

}  // namespace example
