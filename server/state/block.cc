#include "server/state/block.h"

#include <new>

namespace gradserve {
namespace {

constexpr std::align_val_t kCacheLine{64};

}  // namespace

Block::Block(size_t count, Reservation& reservation) {
  void* data = count == kBlockFloats ? reservation.budget().pages().Take() :
                                     operator new(count * sizeof(float), kCacheLine);
  storage_ =
      new Storage{1, static_cast<float*>(data), count, reservation.Split(count * sizeof(float))};
}

Block::~Block() {
  if (storage_ == nullptr || storage_->references.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  if (storage_->count == kBlockFloats) {
    storage_->reservation.budget().pages().Return(storage_->data);
  } else {
    operator delete(storage_->data, kCacheLine);
  }
  delete storage_;
}

}  // namespace gradserve
