// Puts the shards' snapshots together as the one that a single server would have sent.
// Not thread-safe.
#pragma once

#include <span>
#include <vector>

#include "client/cpp/shards/scatter.h"

namespace gradserve {

class Gather {
 public:
  enum class Fit {
    kWhole,
    kUnknownTensor,  // The catalog is out of date.
    kUneven,  // The shards list different tensors, since one has had a change that another has not.
  };

  // It keeps these references. `selection` is that of `whole`.
  Gather(const Request& whole, const v1::Selection& selection, const Catalog& catalog,
         std::span<const Positions> lookups)
      : whole_(whole), selection_(selection), catalog_(catalog), lookups_(lookups) {}

  // Lists in `merged` what the shards hold, and works out where their data goes.
  absl::StatusOr<Fit> Plan(std::span<const v1::Snapshot* const> snapshots, v1::Snapshot& merged);

  // Asks the request where its data goes. Until then, and after the next Plan, data is discarded.
  absl::Status Place(const v1::ExchangeResponse& merged);
  void Discard() { placed_ = false; }
  absl::Status Take(size_t shard, std::span<const std::byte> piece);
  // Whether every shard has sent all that it listed.
  bool finished() const;

 private:
  // A stretch of one shard's data, in bytes of the whole reply's.
  struct Run {
    size_t start;
    size_t size;
  };
  struct Source {
    std::vector<Run> runs;
    size_t next = 0;
  };
  static constexpr size_t kNowhere = SIZE_MAX;

  Fit CountTensors(std::span<const v1::Snapshot* const> snapshots);
  void PlanTensors(std::span<const v1::Snapshot* const> snapshots, v1::Snapshot& merged);
  absl::Status PlanLookups(std::span<const v1::Snapshot* const> snapshots, v1::Snapshot& merged);
  void PlanTables(std::span<const v1::Snapshot* const> snapshots, v1::Snapshot& merged);
  void AddRun(size_t shard, size_t first_float, size_t floats);
  absl::Status Store(size_t offset, std::span<const std::byte> piece);

  const Request& whole_;
  const v1::Selection& selection_;
  const Catalog& catalog_;
  const std::span<const Positions> lookups_;
  std::vector<uint32_t> columns_;  // By whole id: its parameter and accumulators that are listed.
  size_t floats_ = 0;              // Planned so far.
  std::vector<Source> sources_;
  bool placed_ = false;
  Places places_;
  std::vector<size_t> place_ends_;  // In bytes.
};

}  // namespace gradserve
