// Values in fewer bytes than float32. Each instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gradserve/v1/calls.pb.h"
#include "proto/wire/isa.h"

namespace gradserve {

using Packings = google::protobuf::RepeatedPtrField<v1::Packing>;
using Pieces = std::span<const std::span<const std::byte>>;

// Floats in memory that someone else owns, and how they are to travel.
struct Values {
  Values Part(size_t start, size_t count) const {
    const size_t shift = owed != nullptr ? start : 0;
    return {floats.subspan(start, count), encoding, owed + shift, left + shift};
  }

  std::span<const float> floats;
  v1::Encoding encoding = v1::ENCODING_FLOAT32;
  // Error feedback, which int8 needs: `owed` is added to `floats`, and what rounding takes from
  // that sum is written to `left`. They are apart, so that packing again gives the same bytes.
  const float* owed = nullptr;
  float* left = nullptr;
};

size_t PackedBytes(v1::Encoding encoding, size_t count);

// Writes PackedBytes. What is not finite stays so, for the receiver to refuse.
void Pack(const Values& values, std::byte* into, Isa isa = BestIsa());

// The size of a message's data as float32. Fails unless `packings` is empty or fits it exactly.
absl::StatusOr<size_t> UnpackedBytes(const Packings& packings, Pieces data);

// Passes data that UnpackedBytes has accepted to `take` as float32, in pieces that are in cache.
void Unpack(const Packings& packings, Pieces data,
            absl::FunctionRef<void(std::span<const std::byte>)> take, Isa isa = BestIsa());

}  // namespace gradserve
