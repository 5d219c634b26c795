#include "proto/wire/packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "proto/wire/magnitude.h"

namespace gradserve {
namespace {

constexpr size_t kInt8Block = 128;
constexpr size_t kBatchFloats = 32 * kInt8Block;

using Half [[gnu::aligned(1), gnu::may_alias]] = uint16_t;

// The processor's own prefetching does not keep up with these loops.
constexpr size_t kStride = kInt8Block;
void PrefetchAfter(std::span<const float> values, size_t start) {
  constexpr size_t kAhead = 1024;
  if (start + kAhead + kStride > values.size()) return;
  for (size_t line = 0; line < kStride; line += 16)
    __builtin_prefetch(&values[start + kAhead + line]);
}

void PackHalves(const float* __restrict values, size_t count, Half* __restrict into) {
  for (size_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint32_t>(values[i]);
    const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);  // Ties go to even.
    into[i] = (MagnitudeBits(values[i]) > 0x7F800000 ? 0x7FC00000 : rounded) >> 16;
  }
}

void PackBlock(const float* __restrict values, const float* __restrict owed, float* __restrict left,
               size_t count, std::byte* __restrict into) {
  int32_t largest = 0;
  for (size_t i = 0; i < count; ++i)
    largest = std::max(largest, MagnitudeBits(values[i] + owed[i]));
  // Below this the inverse could overflow, so all of the block stays owed.
  const bool tiny = largest < MagnitudeBits(0x1p-100F);
  const float scale = tiny ? 0 : std::bit_cast<float>(largest) / 127;
  const float inverse = tiny ? 0 : 1 / scale;
  std::memcpy(into, &scale, sizeof scale);
  for (size_t i = 0; i < count; ++i) {
    // Adding this rounds to a whole number, and leaves it in the lowest bits.
    constexpr float kRounder = 0x1.8p23F;
    const float sum = values[i] + owed[i];
    const float shifted = sum * inverse + kRounder;
    into[sizeof scale + i] = static_cast<std::byte>(std::bit_cast<uint32_t>(shifted));
    left[i] = sum - (shifted - kRounder) * scale;
  }
}

void Expand(v1::Encoding encoding, const std::byte* __restrict from, size_t count,
            float* __restrict into) {
  if (encoding == v1::ENCODING_BFLOAT16) {
    const auto* halves = reinterpret_cast<const Half*>(from);
    for (size_t i = 0; i < count; ++i) into[i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
    return;
  }
  for (size_t start = 0; start < count; start += kInt8Block) {
    float scale = 0;
    std::memcpy(&scale, from, sizeof scale);
    from += sizeof scale;
    const size_t size = std::min(kInt8Block, count - start);
    for (size_t i = 0; i < size; ++i)
      into[start + i] = static_cast<float>(static_cast<int8_t>(from[i])) * scale;
    from += size;
  }
}

// Reads across the ends of pieces.
class PieceCursor {
 public:
  explicit PieceCursor(Pieces pieces) : pieces_(pieces) {}

  std::span<const std::byte> UpTo(size_t most) {
    while (rest_.empty()) rest_ = pieces_[next_++];
    const std::span<const std::byte> piece = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(piece.size());
    return piece;
  }

  // Uses `spare` if the bytes are not in one piece.
  const std::byte* Exactly(size_t size, std::byte* spare) {
    for (size_t done = 0; done < size;) {
      const std::span<const std::byte> piece = UpTo(size - done);
      if (piece.size() == size) return piece.data();
      std::memcpy(spare + done, piece.data(), piece.size());
      done += piece.size();
    }
    return spare;
  }

 private:
  Pieces pieces_;
  size_t next_ = 0;
  std::span<const std::byte> rest_;
};

}  // namespace

size_t PackedBytes(v1::Encoding encoding, size_t count) {
  if (encoding == v1::ENCODING_INT8)
    return count + (count + kInt8Block - 1) / kInt8Block * sizeof(float);
  return count * (encoding == v1::ENCODING_BFLOAT16 ? sizeof(Half) : sizeof(float));
}

void Pack(const Values& values, std::byte* into, Isa isa) {
  const size_t count = values.floats.size();
  const float* floats = values.floats.data();
  if (values.encoding == v1::ENCODING_BFLOAT16) {
    Vectorized(isa, [=] {
      auto* halves = reinterpret_cast<Half*>(into);
      size_t start = 0;
      for (; start + kStride <= count; start += kStride) {
        PrefetchAfter(values.floats, start);
        PackHalves(floats + start, kStride, halves + start);
      }
      PackHalves(floats + start, count - start, halves + start);
    });
  } else if (values.encoding == v1::ENCODING_INT8) {
    Vectorized(isa, [&] {
      for (size_t start = 0; start < count; start += kInt8Block) {
        PrefetchAfter(values.floats, start);
        PackBlock(floats + start, values.owed + start, values.left + start,
                  std::min(kInt8Block, count - start),
                  into + PackedBytes(v1::ENCODING_INT8, start));
      }
    });
  } else if (count != 0) {
    std::memcpy(into, floats, count * sizeof(float));
  }
}

absl::StatusOr<size_t> UnpackedBytes(const Packings& packings, Pieces data) {
  size_t bytes = 0;
  for (const std::span<const std::byte> piece : data) bytes += piece.size();
  if (packings.empty()) return bytes;
  size_t packed = 0;
  size_t count = 0;
  for (const v1::Packing& packing : packings) {
    if (!v1::Encoding_IsValid(packing.encoding()))
      return absl::InvalidArgumentError("a chunk has an encoding that this version lacks");
    packed += PackedBytes(packing.encoding(), packing.count());
    count += packing.count();
  }
  if (packed == bytes) return count * sizeof(float);
  return absl::InvalidArgumentError(
      absl::StrCat("a chunk has ", bytes, " bytes; expected ", packed, " as its packing says"));
}

void Unpack(const Packings& packings, Pieces data,
            absl::FunctionRef<void(std::span<const std::byte>)> take, Isa isa) {
  if (packings.empty()) {
    for (const std::span<const std::byte> piece : data) take(piece);
    return;
  }
  PieceCursor cursor(data);
  alignas(64) std::array<float, kBatchFloats> floats;
  std::array<std::byte, kBatchFloats * sizeof(Half)> spare;
  for (const v1::Packing& packing : packings) {
    const v1::Encoding encoding = packing.encoding();
    for (size_t left = packing.count() * sizeof(float); left > 0;) {
      std::span<const std::byte> piece;
      if (encoding <= v1::ENCODING_FLOAT32) {
        piece = cursor.UpTo(left);
      } else {
        const size_t count = std::min(left / sizeof(float), kBatchFloats);
        const std::byte* from = cursor.Exactly(PackedBytes(encoding, count), spare.data());
        Vectorized(isa, [&] { Expand(encoding, from, count, floats.data()); });
        piece = std::as_bytes(std::span(floats).first(count));
      }
      take(piece);
      left -= piece.size();
    }
  }
}

}  // namespace gradserve
