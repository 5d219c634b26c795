#include "client/cpp/tensor.h"

#include <functional>
#include <numeric>

#include "proto/wire/text.h"

namespace gradserve {

absl::StatusOr<Eigen::Map<const Matrix>> Tensors::Get(std::string_view name,
                                                      std::string_view accumulator) const {
  for (const Input& view : views()) {
    if (view.name != name || view.accumulator != accumulator) continue;
    if (view.shape.empty()) return Eigen::Map<const Matrix>(view.data, 1, 1);
    const int64_t rows =
        std::accumulate(view.shape.begin(), view.shape.end() - 1, int64_t{1}, std::multiplies());
    return Eigen::Map<const Matrix>(view.data, rows, view.shape.back());
  }
  return absl::NotFoundError(
      "the reply has no " +
      (accumulator.empty() ? "" : "accumulator " + Quote(accumulator) + " of ") + "tensor " +
      Quote(name));
}

}  // namespace gradserve
