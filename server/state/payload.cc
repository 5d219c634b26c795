#include "server/state/payload.h"

#include <algorithm>
#include <cstring>

#include "proto/wire/magnitude.h"

namespace gradserve {
namespace {

// Small enough that the check finds the copy in the nearest cache.
constexpr size_t kStrideBytes = 16 << 10;

}  // namespace

void Payload::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t start = received_bytes_ % PageCache::kPageBytes;
    if (start == 0) {
      blocks_.emplace_back(std::min(kBlockFloats, count_ - blocks_.size() * kBlockFloats),
                           reservation_);
    }
    const size_t size = std::min(bytes.size(), kStrideBytes - start % kStrideBytes);
    float* block = blocks_.back().data();
    std::memcpy(reinterpret_cast<std::byte*>(block) + start, bytes.data(), size);
    within_bound_ &=
        WithinBound({block + start / sizeof(float), block + (start + size) / sizeof(float)});
    received_bytes_ += size;
    bytes = bytes.subspan(size);
  }
}

Payload Payload::Scratch(size_t count, Reservation reservation) {
  Payload scratch(count, Reservation());
  ForEachPart({0, count},
              [&](Range part) { scratch.blocks_.emplace_back(part.count, reservation); });
  return scratch;
}

void Payload::CopyTo(Range range, float* destination) const {
  ForEachPart(range,
              [&](Range part) { destination = std::ranges::copy(View(part), destination).out; });
}

void Payload::CopyFrom(const float* source, Range range) {
  ForEachPart(range, [&](Range part) {
    std::copy_n(source + (part.start - range.start), part.count, Mutable(part).data());
  });
}

void Payload::Share(Range range, bool rounded, std::vector<Segment>& segments) const {
  ForEachPart(range, [&](Range part) {
    segments.push_back({blocks_[part.block()], View(part), rounded});
  });
}

std::optional<size_t> Payload::FindOutside(Range range, float min, float max) const {
  std::optional<size_t> position;
  ForEachPart(range, [&](Range part) {
    if (position) return;
    const std::span<const float> values = View(part);
    const auto found =
        std::ranges::find_if_not(values, [=](float value) { return value >= min && value <= max; });
    if (found != values.end()) position = part.start + (found - values.begin());
  });
  return position;
}

}  // namespace gradserve
