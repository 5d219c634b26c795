// Views that are listed anew for each step, in the memory of the last step's. With many small
// tensors, allocating their names would take a sixth of a step. Not thread-safe.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "client/cpp/tensor.h"

namespace gradserve {

template <typename Float>
class ViewList {
 public:
  void Clear() { size_ = 0; }

  View<Float>& Add(std::string_view name, std::span<const int64_t> shape, Float* data) {
    if (size_ == views_.size()) views_.emplace_back("", Shape(shape.size()), nullptr);
    View<Float>& view = views_[size_++];
    view.name = name;
    view.shape.assign(shape.begin(), shape.end());
    view.data = data;
    view.group.clear();
    view.accumulator.clear();
    view.steps.reset();
    view.aliases.clear();
    return view;
  }

  std::span<const View<Float>> views() const { return {views_.data(), size_}; }

  std::vector<View<Float>> Release() && {
    views_.erase(views_.begin() + size_, views_.end());
    return std::move(views_);
  }

 private:
  std::vector<View<Float>> views_;
  size_t size_ = 0;
};

using InputList = ViewList<const float>;
using OutputList = ViewList<float>;

}  // namespace gradserve
