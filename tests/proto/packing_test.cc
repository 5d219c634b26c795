#include "proto/wire/packing.h"

#include <gtest/gtest.h>

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace gradserve {
namespace {

using Floats = std::vector<float>;

Floats RandomFloats(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random) * std::exp2(normal(random) * 4);
  return values;
}

// Through misaligned memory, and in pieces of `piece` bytes.
Floats RoundTrip(const Values& values, Isa isa = BestIsa(), size_t piece = 1 << 20) {
  std::vector<std::byte> bytes(1 + PackedBytes(values.encoding, values.floats.size()));
  Pack(values, bytes.data() + 1, isa);
  std::vector<std::span<const std::byte>> pieces;
  for (size_t start = 1; start < bytes.size(); start += piece)
    pieces.emplace_back(&bytes[start], std::min(piece, bytes.size() - start));
  Packings packings;
  packings.Add()->set_encoding(values.encoding);
  packings[0].set_count(values.floats.size());
  Floats result(UnpackedBytes(packings, pieces).value() / sizeof(float));
  auto* next = reinterpret_cast<std::byte*>(result.data());
  Unpack(
      packings, pieces,
      [&](std::span<const std::byte> part) { next = std::ranges::copy(part, next).out; }, isa);
  return result;
}

TEST(Packing, Bfloat16RoundsAsEigenDoesOnEveryInstructionSet) {
  for (const size_t count : {0, 1, 31, 4097, 20'001}) {
    Floats values = RandomFloats(count, count);
    for (const uint32_t tie : {0x3F808000U, 0x3F818000U, 0xBF808000U, 0x7F7FFFFFU, 0x00008000U})
      values.push_back(std::bit_cast<float>(tie));
    Floats expected;
    for (const float value : values) expected.push_back(static_cast<float>(Eigen::bfloat16(value)));
    for (const Isa isa : SupportedIsas()) {
      for (const size_t piece : {3, 5001})
        EXPECT_EQ(RoundTrip({values, v1::ENCODING_BFLOAT16}, isa, piece), expected);
    }
  }
}

TEST(Packing, Int8IsWithinHalfAStepAndOwesTheRest) {
  for (const size_t count : {1, 127, 128, 129, 20'001}) {
    const Floats values = RandomFloats(count, 1);
    const Floats owed = RandomFloats(count, 2);
    Floats left(count);
    const Values packed{values, v1::ENCODING_INT8, owed.data(), left.data()};
    const Floats sent = RoundTrip(packed, Isa::kPortable);
    for (size_t i = 0; i < count; ++i) {
      float largest = 0;
      for (size_t j = i / 128 * 128; j < std::min(count, i / 128 * 128 + 128); ++j)
        largest = std::max(largest, std::abs(values[j] + owed[j]));
      ASSERT_LE(std::abs(left[i]), largest / 253.9F);
      ASSERT_EQ(left[i], values[i] + owed[i] - sent[i]);
    }
    for (const Isa isa : SupportedIsas()) EXPECT_EQ(RoundTrip(packed, isa, 77), sent);
  }
}

TEST(Packing, TinyBlocksStayOwed) {
  const Floats values = {0, 1e-38F, -1e-44F};
  const Floats owed(3);
  Floats left(3);
  EXPECT_EQ(RoundTrip({values, v1::ENCODING_INT8, owed.data(), left.data()}), Floats(3));
  EXPECT_EQ(left, values);
}

TEST(Packing, WhatIsNotFiniteStaysSo) {
  for (const uint32_t bits : {0x7F800000U, 0xFF800000U, 0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
    const Floats values = {1, std::bit_cast<float>(bits)};
    const Floats owed(2);
    Floats left(2);
    EXPECT_FALSE(std::isfinite(RoundTrip({values, v1::ENCODING_BFLOAT16})[1]));
    EXPECT_FALSE(
        std::isfinite(RoundTrip({values, v1::ENCODING_INT8, owed.data(), left.data()})[1]));
  }
}

TEST(Packing, RefusesDataOfAnotherSizeOrEncoding) {
  const std::array<std::byte, 8> bytes{};
  const std::array<std::span<const std::byte>, 1> pieces = {bytes};
  Packings packings;
  packings.Add()->set_encoding(v1::ENCODING_INT8);
  for (const uint32_t count : {3U, 4U, 5U, UINT32_MAX}) {
    packings[0].set_count(count);
    EXPECT_EQ(UnpackedBytes(packings, pieces).ok(), count == 4);
  }
  packings[0].set_count(2);
  packings[0].set_encoding(static_cast<v1::Encoding>(9));
  EXPECT_FALSE(UnpackedBytes(packings, pieces).ok());
}

}  // namespace
}  // namespace gradserve
