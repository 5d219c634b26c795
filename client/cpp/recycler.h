// Memory for replies. It keeps the last buffer that was given up, because faulting fresh pages in
// takes longer than a step. Thread-safe, and buffers may outlive it.
#pragma once

#include <cstddef>
#include <memory>

namespace gradserve {

class Recycler {
 public:
  Recycler();
  std::shared_ptr<float> Allocate(size_t count);

 private:
  struct Spare;
  std::shared_ptr<Spare> spare_;
};

}  // namespace gradserve
