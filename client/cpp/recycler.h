// Memory for replies. It keeps the last buffer that was given up, because faulting fresh pages in
// takes longer than a step. Thread-safe, and buffers may outlive it.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>

#include "client/cpp/view_list.h"

namespace gradserve {

class ReplyBuffer {
 public:
  explicit ReplyBuffer(size_t count);
  ~ReplyBuffer() { operator delete(values_.data(), alignment_); }
  ReplyBuffer(const ReplyBuffer&) = delete;
  ReplyBuffer& operator=(const ReplyBuffer&) = delete;

  std::span<float> values() const { return values_; }
  InputList& views() { return views_; }

 private:
  std::align_val_t alignment_;
  std::span<float> values_;
  InputList views_;
};

class Recycler {
 public:
  Recycler();
  // It has `count` arbitrary values, and no views.
  std::shared_ptr<ReplyBuffer> Allocate(size_t count);

 private:
  struct Spare;
  std::shared_ptr<Spare> spare_;
};

}  // namespace gradserve
