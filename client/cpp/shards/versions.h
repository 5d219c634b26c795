// What a sharded session's one version stands for. It is the lowest of its shards' own, which drift
// apart when a change reaches only some. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <vector>

namespace gradserve {

class Versions {
 public:
  struct Sighting {
    uint64_t lowest() const { return std::ranges::min(versions); }

    std::vector<uint64_t> versions;  // By shard.
    uint64_t step;                   // The lowest.
    uint64_t of_leader;              // Shard 0's version.
  };

  void Note(Sighting seen) {
    const uint64_t version = seen.lowest();
    if (!recent_.empty() && recent_.back().first >= version) {
      // The caller may hold the values of either, so the earlier versions are the safe ones. The
      // rest must move on, or a shard that is catching up would refuse every change.
      recent_.back().second.step = seen.step;
      recent_.back().second.of_leader = seen.of_leader;
      return;
    }
    if (recent_.size() == kRemembered) recent_.pop_front();
    recent_.emplace_back(version, std::move(seen));
  }

  // Null if it was not seen, or long ago.
  const Sighting* Find(uint64_t version) const {
    const auto found =
        std::ranges::lower_bound(recent_, version, {}, [](const auto& each) { return each.first; });
    return found != recent_.end() && found->first == version ? &found->second : nullptr;
  }

 private:
  static constexpr size_t kRemembered = 256;

  std::deque<std::pair<uint64_t, Sighting>> recent_;
};

}  // namespace gradserve
