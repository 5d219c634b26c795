// Numbers the features of the files, and works out how to scale each. Not thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cli/trainer/model_spec.h"

namespace gradserve::trainer {

struct Entry {
  uint32_t feature;
  // Less the feature's first value, so that a float keeps the differences between timestamps.
  float value;
};

// The model sees an entry as value * scale + offset.
struct ScaledFeature {
  uint64_t key;
  float scale;
  float offset;
  float rarity;  // Rows for each that has it.
};

struct Scaling {
  std::vector<ScaledFeature> features;
  // For each of the spec's centred features: its number, and what the model sees for zero.
  std::vector<Entry> centred;
  double mean_square_norm = 0;  // Of a training row.
};

class Vocabulary {
 public:
  enum class Use {
    kTrain,      // Counts towards the scales.
    kTest,       // Does not.
    kKnownOnly,  // Leaves out the features that are new.
  };

  void Encode(std::span<const Feature> row, Use use, std::vector<Entry>& entries);
  uint32_t Add(uint64_t key, double origin);

  size_t size() const { return features_.size(); }
  uint64_t key(size_t feature) const { return features_[feature].key; }
  bool trained(size_t feature) const { return features_[feature].count != 0; }

  // Those that vary and are mostly not zero, standardised.
  void AppendCentred(std::vector<CentredFeature>& centred) const;
  // Brings the size of a feature's values to about 1, and leaves its zeros.
  float ProposedScale(size_t feature) const;
  // `scales` has one for each feature, or none for no scaling.
  Scaling Scale(const ModelSpec& spec, std::span<const float> scales);

 private:
  struct Statistics {
    uint64_t key;
    double origin;
    // Of the training values that are not zero, less the origin.
    double sum = 0;
    double squares = 0;
    uint64_t count = 0;

    // The sum of (value - centre)² over those.
    double SquaresAbout(double centre) const {
      const double shift = origin - centre;
      return squares + shift * (2 * sum + shift * static_cast<double>(count));
    }
  };

  uint32_t Find(uint64_t key) const;

  // The numbers, by key. LIBSVM's indices are mostly small, and an array is much faster.
  std::vector<uint32_t> small_;
  absl::flat_hash_map<uint64_t, uint32_t> large_;
  std::vector<Statistics> features_;
  size_t rows_ = 0;
};

}  // namespace gradserve::trainer
