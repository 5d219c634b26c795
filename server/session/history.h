// Which states a session has been through, so that it can tell a client that it has gone back. Not
// thread-safe.
#pragma once

#include <algorithm>
#include <vector>

#include "server/storage/format.pb.h"

namespace gradserve {

class History {
 public:
  void Load(const storage::Image& image) {
    now_ = image.epoch();
    past_.assign(image.history().begin(), image.history().end());
  }
  void Save(storage::Image& image) const {
    *image.mutable_epoch() = now_;
    image.mutable_history()->Add(past_.begin(), past_.end());
  }

  const v1::Epoch& now() const { return now_; }

  // Counts one change. `new_epoch` is zero, except for the first change after a restart.
  void Advance(uint64_t new_epoch) {
    if (new_epoch != 0) {
      if (past_.size() == kRemembered) past_.erase(past_.begin());
      if (now_.id() != 0) past_.push_back(now_);
      now_.set_id(new_epoch);
    }
    now_.set_changes(now_.changes() + 1);
  }

  // Whether the present state descends from `seen`.
  bool Includes(const v1::Epoch& seen) const {
    const auto covers = [&](const v1::Epoch& epoch) {
      return epoch.id() == seen.id() && epoch.changes() >= seen.changes();
    };
    return seen.id() == 0 || covers(now_) || std::ranges::any_of(past_, covers);
  }

 private:
  static constexpr size_t kRemembered = 1024;

  v1::Epoch now_;
  std::vector<v1::Epoch> past_;
};

}  // namespace gradserve
