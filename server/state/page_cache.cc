#include "server/state/page_cache.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>
#include <vector>

namespace gradserve {

void* PageCache::Take() {
  {
    const Lock lock(mutex_);
    if (!spares_.empty()) {
      void* page = spares_.back().page;  // The most likely to be in the processor's cache.
      spares_.pop_back();
      return page;
    }
  }
  // A huge page must be aligned to its size. Keeping the upper part lets the kernel merge
  // consecutive pages into one mapping.
  void* mapped =
      mmap(nullptr, 2 * kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t before = kPageBytes - reinterpret_cast<uintptr_t>(mapped) % kPageBytes;
  char* page = static_cast<char*>(mapped) + before;
  munmap(mapped, before);
  if (before < kPageBytes) munmap(page + kPageBytes, kPageBytes - before);
  madvise(page, kPageBytes, MADV_HUGEPAGE);
  return page;
}

void PageCache::Return(void* page) {
  const Lock lock(mutex_);
  spares_.push_back({page, Clock::now()});
}

void PageCache::Trim(Clock::duration idle, size_t most_bytes) {
  std::vector<void*> unused;
  {
    const Lock lock(mutex_);
    const Clock::time_point cutoff = Clock::now() - idle;
    for (; !spares_.empty() &&
           (spares_.front().since <= cutoff || spares_.size() > most_bytes / kPageBytes);
         spares_.pop_front()) {
      unused.push_back(spares_.front().page);
    }
  }
  for (void* page : unused) munmap(page, kPageBytes);
}

}  // namespace gradserve
