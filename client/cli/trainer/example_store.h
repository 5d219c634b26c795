// Encoded examples: in memory while they fit, and otherwise in a temporary file.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "client/cli/trainer/labels.h"
#include "client/cli/trainer/vocabulary.h"
#include "proto/wire/posix.h"

namespace gradserve::trainer {

// Examples end to end, each a header and its entries.
using ExampleBlock = std::vector<Entry>;

// Points into a block.
class Example {
 public:
  static void Append(ExampleBlock& block, Label label, std::span<const Feature> features,
                     Vocabulary& vocabulary, Vocabulary::Use use);
  static void List(const ExampleBlock& block, std::vector<Example>& examples);

  Label label() const { return {header_->label_id, header_->label}; }
  std::span<const Entry> entries() const {
    return {reinterpret_cast<const Entry*>(header_ + 1), size_};
  }
  void Prefetch() const {
    for (size_t i = 0; i < std::min(size_ + 2, 128U); i += 8)
      __builtin_prefetch(entries().data() + i - 2);
  }

 private:
  struct [[gnu::may_alias]] Header {
    uint32_t size;
    uint32_t label_id;
    double label;
  };

  explicit Example(const Entry* start)
      : header_(reinterpret_cast<const Header*>(start)), size_(header_->size) {}

  const Header* header_;
  uint32_t size_;
};

// Thread-safe once it is filled.
class ExampleStore {
 public:
  explicit ExampleStore(size_t memory) : memory_(memory) {}

  absl::Status Add(Label label, std::span<const Feature> features, Vocabulary& vocabulary,
                   Vocabulary::Use use);
  // Call after the last Add.
  absl::Status Seal();

  size_t rows() const { return rows_; }
  size_t blocks() const { return blocks_.size(); }
  // How many blocks to hold at once.
  size_t window() const;
  absl::StatusOr<std::shared_ptr<const ExampleBlock>> Read(size_t block) const;

 private:
  struct Stored {
    std::shared_ptr<const ExampleBlock> held;
    uint64_t start;
    size_t size;
  };

  size_t block_entries() const;

  const size_t memory_;
  ExampleBlock open_;
  std::vector<Stored> blocks_;
  size_t rows_ = 0;
  size_t bytes_ = 0;
  size_t written_ = 0;  // Blocks.
  std::optional<Descriptor> file_;
};

// Deals out the examples of some passes to any number of threads. A pass takes the blocks in a
// random order, and shuffles as many at a time as fit in memory.
class Dealer {
 public:
  struct Hand {
    std::vector<Example> examples;  // None after the last.
    size_t number = 0;
    std::shared_ptr<const void> memory;
  };

  // Without a seed, they keep their order.
  Dealer(const ExampleStore& store, size_t batch, size_t passes, std::optional<uint64_t> seed);

  absl::Status Next(Hand& hand);
  void Stop();
  size_t hands() const { return (left_at_first_ + batch_ - 1) / batch_; }

 private:
  using Window = std::vector<std::shared_ptr<const ExampleBlock>>;

  absl::Status Refill();
  void Shuffle(auto& items);

  const ExampleStore& store_;
  const size_t batch_;
  const size_t left_at_first_;
  std::mutex mutex_;
  std::optional<std::mt19937_64> random_;
  std::vector<size_t> blocks_left_;
  std::shared_ptr<Window> window_;
  std::vector<Example> examples_;
  size_t next_ = 0;
  size_t left_;
  size_t dealt_ = 0;
};

}  // namespace gradserve::trainer
