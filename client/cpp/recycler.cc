#include "client/cpp/recycler.h"

#include <sys/mman.h>

#include <atomic>

namespace gradserve {

constexpr size_t kHugePage = size_t{2} << 20;

ReplyBuffer::ReplyBuffer(size_t count)
    : alignment_{count * sizeof(float) < kHugePage ? 64 : kHugePage},
      values_(static_cast<float*>(operator new(count * sizeof(float), alignment_)), count) {
  if (values_.size_bytes() >= kHugePage)
    madvise(values_.data(), values_.size_bytes(), MADV_HUGEPAGE);
}

// No lock, so that a forked child can free its copy of a reply.
struct Recycler::Spare {
  ~Spare() { delete buffer.load(); }
  std::atomic<ReplyBuffer*> buffer = nullptr;
};

Recycler::Recycler() : spare_(std::make_shared<Spare>()) {}

std::shared_ptr<ReplyBuffer> Recycler::Allocate(size_t count) {
  std::unique_ptr<ReplyBuffer> buffer(spare_->buffer.exchange(nullptr));
  if (!buffer || buffer->values().size() != count) buffer = std::make_unique<ReplyBuffer>(count);
  buffer->views().Clear();
  return {buffer.release(), [spare = std::weak_ptr(spare_)](ReplyBuffer* given_up) {
            const std::shared_ptr<Spare> alive = spare.lock();
            delete (alive ? alive->buffer.exchange(given_up) : given_up);
          }};
}

}  // namespace gradserve
