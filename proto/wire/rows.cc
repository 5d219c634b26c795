#include "proto/wire/rows.h"

#include <bit>

#include "proto/wire/random_id.h"

namespace gradserve {

std::vector<uint32_t> NumberKeys(std::span<const uint64_t> keys) {
  // Open addressing on a sparse table takes a third of the time of a general map.
  static const uint64_t salt = RandomId();
  std::vector<uint32_t> firsts(std::bit_ceil(4 * keys.size()));  // Positions in `keys`, from 1.
  const size_t mask = firsts.size() - 1;
  std::vector<uint32_t> numbers(keys.size());
  for (uint32_t i = 0, count = 0; i < keys.size(); ++i) {
    size_t place = MixBits(keys[i] ^ salt) & mask;
    while (firsts[place] != 0 && keys[firsts[place] - 1] != keys[i]) place = (place + 1) & mask;
    if (firsts[place] == 0) firsts[place] = i + 1;
    numbers[i] = firsts[place] == i + 1 ? count++ : numbers[firsts[place] - 1];
  }
  return numbers;
}

}  // namespace gradserve
