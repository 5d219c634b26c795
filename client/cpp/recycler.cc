#include "client/cpp/recycler.h"

#include <sys/mman.h>

#include <atomic>
#include <new>

namespace gradserve {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

class Buffer {
 public:
  explicit Buffer(size_t count)
      : count_(count),
        alignment_{count * sizeof(float) < kHugePage ? 64 : kHugePage},
        data_(operator new(count * sizeof(float), alignment_)) {
    if (alignment_ == std::align_val_t{kHugePage}) {
      madvise(data_, count * sizeof(float), MADV_HUGEPAGE);
    }
  }
  ~Buffer() { operator delete(data_, alignment_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  size_t count() const { return count_; }
  float* data() const { return static_cast<float*>(data_); }

 private:
  size_t count_;
  std::align_val_t alignment_;
  void* data_;
};

}  // namespace

// No lock, so that a forked child can free its copy of a reply.
struct Recycler::Spare {
  ~Spare() { delete buffer.load(); }
  std::atomic<Buffer*> buffer = nullptr;
};

Recycler::Recycler() : spare_(std::make_shared<Spare>()) {}

std::shared_ptr<float> Recycler::Allocate(size_t count) {
  std::unique_ptr<Buffer> buffer(spare_->buffer.exchange(nullptr));
  if (!buffer || buffer->count() != count) buffer = std::make_unique<Buffer>(count);
  float* data = buffer->data();
  return {data, [buffer = buffer.release(), spare = std::weak_ptr(spare_)](float*) {
            const std::shared_ptr<Spare> alive = spare.lock();
            delete (alive ? alive->buffer.exchange(buffer) : buffer);
          }};
}

}  // namespace gradserve
