// Chooses how each part of a push travels, and keeps what int8 has rounded away for the next push.
// Not thread-safe.
#pragma once

#include <vector>

#include "client/cpp/layout.h"

namespace gradserve {

class Compressor {
 public:
  explicit Compressor(v1::Encoding wire = v1::ENCODING_FLOAT32) : wire_(wire) {}

  v1::Encoding wire() const { return wire_; }

  // Sets the encodings of a step and its reply. `layout` has described all that it names.
  void Compress(const Layout& layout, Request& request);
  // The step was applied, so its rounding errors take the place of those that it carried.
  void Commit(const v1::StepRequest& step);

 private:
  struct Feedback {
    std::vector<float> owed;
    std::vector<float> left;
  };

  v1::Encoding wire_;
  std::vector<Feedback> feedback_;  // By tensor id.
};

}  // namespace gradserve
