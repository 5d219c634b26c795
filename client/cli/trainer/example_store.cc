#include "client/cli/trainer/example_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"

namespace gradserve::trainer {
namespace {

absl::StatusOr<Descriptor> OpenScratchFile() {
  // Not /tmp, which is often memory.
  const char* directory = std::getenv("TMPDIR");
  const std::string path =
      absl::StrCat(directory != nullptr ? directory : "/var/tmp", "/gradserve-", RandomId());
  absl::StatusOr<Descriptor> file = Descriptor::Open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file.ok()) unlink(path.c_str());
  return file;
}

}  // namespace

void Example::Append(ExampleBlock& block, Label label, std::span<const Feature> features,
                     Vocabulary& vocabulary, Vocabulary::Use use) {
  constexpr size_t kHeaderEntries = sizeof(Header) / sizeof(Entry);
  const size_t start = block.size();
  block.resize(start + kHeaderEntries);
  vocabulary.Encode(features, use, block);
  const auto size = static_cast<uint32_t>(block.size() - start - kHeaderEntries);
  reinterpret_cast<Header&>(block[start]) = {size, label.id, label.value};
}

void Example::List(const ExampleBlock& block, std::vector<Example>& examples) {
  for (const Entry* next = block.data(); next != block.data() + block.size();) {
    examples.push_back(Example(next));
    next = examples.back().entries().data() + examples.back().entries().size();
  }
}

// A window of many small blocks mixes a sorted file well.
size_t ExampleStore::block_entries() const {
  return std::min<size_t>(memory_ / 1024, 256 << 10) / sizeof(Entry);
}

// Half of the memory, since a worker may still hold the window before.
size_t ExampleStore::window() const {
  return file_ ? std::max<size_t>(memory_ / 2 / (bytes_ / blocks_.size()), 1) : blocks_.size();
}

absl::Status ExampleStore::Add(Label label, std::span<const Feature> features,
                               Vocabulary& vocabulary, Vocabulary::Use use) {
  if (open_.size() + features.size() + 2 > block_entries()) GS_RETURN_IF_ERROR(Seal());
  open_.reserve(block_entries());
  Example::Append(open_, label, features, vocabulary, use);
  ++rows_;
  return absl::OkStatus();
}

absl::Status ExampleStore::Seal() {
  if (open_.empty()) return absl::OkStatus();
  const size_t size = open_.size();
  blocks_.push_back({std::make_shared<ExampleBlock>(std::exchange(open_, {})), bytes_, size});
  bytes_ += size * sizeof(Entry);
  if (bytes_ <= memory_) return absl::OkStatus();
  if (!file_) {
    GS_ASSIGN_OR_RETURN(Descriptor file, OpenScratchFile());
    file_.emplace(std::move(file));
  }
  for (; written_ < blocks_.size(); ++written_) {
    const auto held = std::move(blocks_[written_].held);
    const absl::Status status =
        file_->Write(blocks_[written_].start, std::array{std::as_bytes(std::span(*held))});
    GS_RETURN_IF_ERROR(Annotate(status, "the rows need more than --memory, so they go to TMPDIR"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ExampleBlock>> ExampleStore::Read(size_t block) const {
  const auto& [held, start, size] = blocks_[block];
  if (held) return held;
  auto read = std::make_shared<ExampleBlock>(size);
  GS_RETURN_IF_ERROR(file_->Read(start, std::as_writable_bytes(std::span(*read))));
  return read;
}

Dealer::Dealer(const ExampleStore& store, size_t batch, size_t passes, std::optional<uint64_t> seed)
    : store_(store),
      batch_(batch),
      left_at_first_(store.rows() * passes),
      random_(seed),
      left_(left_at_first_) {}

absl::Status Dealer::Next(Hand& hand) {
  const std::lock_guard lock(mutex_);
  hand.examples.clear();
  hand.number = dealt_++;
  // A hand may straddle windows, so that only the very last is short.
  auto windows = std::make_shared<std::vector<std::shared_ptr<Window>>>(1, window_);
  hand.memory = windows;
  for (; hand.examples.size() < batch_ && left_ > 0; --left_) {
    if (next_ == examples_.size()) {
      GS_RETURN_IF_ERROR(Refill());
      windows->push_back(window_);
    }
    hand.examples.push_back(examples_[next_++]);
  }
  return absl::OkStatus();
}

void Dealer::Stop() {
  const std::lock_guard lock(mutex_);
  left_ = 0;
}

void Dealer::Shuffle(auto& items) {
  if (random_) std::ranges::shuffle(items, *random_);
}

absl::Status Dealer::Refill() {
  next_ = 0;
  if (examples_.size() == store_.rows()) {  // One window has them all.
    Shuffle(examples_);
    return absl::OkStatus();
  }
  if (blocks_left_.empty()) {
    blocks_left_.resize(store_.blocks());
    std::iota(blocks_left_.rbegin(), blocks_left_.rend(), 0);
    Shuffle(blocks_left_);
  }
  // Windows of one size, since a small last one would mix badly.
  const size_t windows = (blocks_left_.size() + store_.window() - 1) / store_.window();
  window_ = std::make_shared<Window>(blocks_left_.size() / windows);
  examples_.clear();
  for (auto& block : *window_) {
    GS_ASSIGN_OR_RETURN(block, store_.Read(blocks_left_.back()));
    blocks_left_.pop_back();
    Example::List(*block, examples_);
  }
  Shuffle(examples_);
  return absl::OkStatus();
}

}  // namespace gradserve::trainer
