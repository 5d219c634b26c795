// A worker's copy of a session's tensors, in memory that PyTorch owns and names by address.
// The adapter keeps that memory alive. Not thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/view_list.h"
#include "proto/wire/checksum.h"

namespace gradserve::python {

class Replica {
 public:
  // Values arrive as float32 at `wire`. The model's own bytes, which may be the same memory, are at
  // `watched`.
  void Append(const std::string& name, const std::vector<int64_t>& shape, uintptr_t wire,
              uintptr_t watched, size_t watched_bytes, bool dormant);

  const std::vector<Output>& outputs() const { return outputs_; }
  // One address for each tensor, or zero to leave it out. The result lasts until the next call.
  std::span<const Input> Gradients(const std::vector<uintptr_t>& addresses);

  // PyTorch's version counters miss edits through `.data`, so edits are found by content.
  void Remember(const std::vector<size_t>& positions);
  // Does the work of the next Remember while a reply arrives.
  void Observe(size_t position, size_t offset, std::span<const std::byte> piece);
  // The tensors whose bytes differ from when they were last remembered. Of the dormant ones, only
  // those in `also` are looked at.
  std::vector<size_t> Edited(const std::vector<size_t>& also);
  std::vector<uint64_t> fingerprints() const { return fingerprints_; }
  void set_fingerprints(const std::vector<uint64_t>& fingerprints);

 private:
  uint64_t Fingerprint(size_t position) const;

  std::vector<Output> outputs_;
  InputList gradients_;
  std::vector<std::span<const std::byte>> watched_;
  std::vector<bool> dormant_;
  std::vector<uint64_t> fingerprints_;
  std::vector<std::optional<uint64_t>> observed_;
  RunningChecksum arriving_;
};

}  // namespace gradserve::python
