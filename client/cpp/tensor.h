// The tensors that go into a call and come out of it. All are float32 and row-major.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

namespace gradserve {

// Row-major, so that a matrix means the same here as in NumPy and PyTorch.
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Vector = Eigen::VectorXf;
using Shape = absl::InlinedVector<int64_t, 4>;

// A name for memory that the caller owns.
template <typename Float>
struct View {
  View(std::string name, Shape shape, Float* data)
      : name(std::move(name)), shape(std::move(shape)), data(data) {}

  // Of an Eigen matrix or vector, or a Map of one.
  template <typename Dense>
  View(std::string name, Dense& dense)
      : View(std::move(name),
             Dense::IsVectorAtCompileTime ? Shape{dense.size()} : Shape{dense.rows(), dense.cols()},
             dense.data()) {
    static_assert(Dense::IsVectorAtCompileTime || Dense::IsRowMajor, "use gradserve::Matrix");
    static_assert(Dense::InnerStrideAtCompileTime == 1 &&
                      (Eigen::internal::evaluator<std::remove_const_t<Dense>>::Flags &
                       Eigen::LinearAccessBit) != 0,
                  "the values must be contiguous");
  }

  std::string name;
  Shape shape;
  Float* data;  // In an Open or an Edit, null stands for zeros.

  // As in v1::Tensor. A step uses none of these.
  std::string group;
  std::string accumulator;
  std::optional<uint64_t> steps;
  std::vector<std::string> aliases;
};

using Input = View<const float>;
using Output = View<float>;

// Some rows of a table, or of a tensor along its first dimension, in memory that the caller owns.
template <typename Float>
struct RowsView {
  std::string name;
  std::span<const uint64_t> keys;
  std::span<Float> values;  // A row for each key.
  // Optional, for a lookup: one for each key, set to whether its row is stored.
  std::span<bool> found;
};

using Rows = RowsView<const float>;
using Lookup = RowsView<float>;

// Values from one version of a session. They never change. Copies share them, in any thread.
class Tensors {
 public:
  Tensors() = default;
  // `owner` keeps the views and their values alive.
  Tensors(std::span<const Input> views, std::shared_ptr<const void> owner)
      : views_(views), owner_(std::move(owner)) {}

  // In the session's order. None once it has been moved from.
  std::span<const Input> views() const { return owner_ ? views_ : views_.first(0); }

  // The tensor with its last dimension as columns, so a vector is one row.
  absl::StatusOr<Eigen::Map<const Matrix>> Get(std::string_view name,
                                               std::string_view accumulator = "") const;

 private:
  std::span<const Input> views_;
  std::shared_ptr<const void> owner_;
};

}  // namespace gradserve
