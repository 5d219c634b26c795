#include "client/python/native/replica.h"

#include <algorithm>

namespace gradserve::python {
namespace {

template <typename T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

void Replica::Append(const std::string& name, const std::vector<int64_t>& shape, uintptr_t wire,
                     uintptr_t watched, size_t watched_bytes, bool dormant) {
  dormant_.push_back(dormant);
  outputs_.emplace_back(name, Shape(shape.begin(), shape.end()), At<float>(wire));
  watched_.emplace_back(At<const std::byte>(watched), watched_bytes);
  fingerprints_.push_back(0);
  observed_.emplace_back();
}

std::span<const Input> Replica::Gradients(const std::vector<uintptr_t>& addresses) {
  gradients_.Clear();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (addresses.at(i) == 0) continue;
    gradients_.Add(outputs_[i].name, outputs_[i].shape, At<const float>(addresses[i]));
  }
  return gradients_.views();
}

void Replica::Remember(const std::vector<size_t>& positions) {
  for (const size_t position : positions) {
    const std::optional<uint64_t> observed = std::exchange(observed_.at(position), std::nullopt);
    fingerprints_[position] = observed ? *observed : Fingerprint(position);
  }
}

void Replica::Observe(size_t position, size_t offset, std::span<const std::byte> piece) {
  const std::span<const std::byte> watched = watched_[position];
  if (piece.data() != watched.data() + offset) return;  // The model's bytes are elsewhere.
  if (offset == 0) arriving_.Reset();
  arriving_.Add(piece);
  if (offset + piece.size() == watched.size()) observed_[position] = arriving_.value();
}

std::vector<size_t> Replica::Edited(const std::vector<size_t>& also) {
  std::ranges::fill(observed_, std::nullopt);  // Left by a reply that broke off.
  std::vector<size_t> edited;
  for (size_t i = 0; i < watched_.size(); ++i) {
    if (!dormant_[i] && Fingerprint(i) != fingerprints_[i]) edited.push_back(i);
  }
  for (const size_t i : also) {
    if (Fingerprint(i) != fingerprints_.at(i)) edited.push_back(i);
  }
  return edited;
}

void Replica::set_fingerprints(const std::vector<uint64_t>& fingerprints) {
  std::copy_n(fingerprints.begin(), std::min(fingerprints.size(), fingerprints_.size()),
              fingerprints_.begin());
}

uint64_t Replica::Fingerprint(size_t position) const { return Checksum(watched_.at(position)); }

}  // namespace gradserve::python
