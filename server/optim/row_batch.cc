#include "server/optim/row_batch.h"

#include <algorithm>

#include "server/optim/copy_floats.h"

namespace gradserve {
namespace {

// Few enough that the caller's prefetches go on while a batch is worked on.
constexpr size_t kBatchFloats = 256;

}  // namespace

size_t AccumulatorWidth(const std::optional<Accumulator>& accumulator, size_t dim) {
  if (!accumulator) return 0;
  return accumulator->one_a_row ? 1 : dim;
}

size_t RowWidth(const Rule& rule, size_t dim) {
  size_t width = dim;
  for (const auto& accumulator : rule.accumulators()) width += AccumulatorWidth(accumulator, dim);
  return width;
}

RowBatch::RowBatch(const Rule& rule, size_t dim, const Operands& scalars)
    : rule_(rule),
      counts_steps_(rule.counts_steps()),
      operands_(scalars),
      pending_(std::clamp<size_t>(kBatchFloats / dim, 1, 64)),
      gathered_(pending_.size() * (dim + RowWidth(rule, dim))) {
  operands_.row_width = widths_[0] = dim;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    widths_[1 + slot] = AccumulatorWidth(rule.accumulators()[slot], dim);
  }
}

void RowBatch::Flush() {
  const std::span<const Pending> rows(pending_.data(), std::exchange(size_, 0));
  if (rows.empty()) return;
  // One row is a span already.
  const bool gather = rows.size() > 1;
  const size_t dim = widths_[0];
  float* const columns = gather ? gathered_.data() + rows.size() * dim : rows[0].row;
  const auto move = [&](bool back) {
    Vectorized(operands_.isa, [&] {
      for (size_t i = 0; i < rows.size() && !back; ++i) {
        CopyFloats(rows[i].gradient, dim, &gathered_[i * dim]);
      }
      float* next = columns;
      size_t offset = 0;
      for (const size_t width : widths_) {
        if (width == 0) continue;
        for (const Pending& pending : rows) {
          float* home = pending.row + offset;
          back ? CopyFloats(next, width, home) : CopyFloats(home, width, next);
          next += width;
        }
        offset += width;
      }
    });
  };
  operands_.count = rows.size() * dim;
  operands_.gradient = gather ? gathered_.data() : rows[0].gradient;
  operands_.parameter = {columns, columns};
  float* next = columns + operands_.count;
  for (size_t slot = 0; slot < kSlots; next += rows.size() * widths_[++slot]) {
    operands_.slots[slot] = {next, next};
  }
  if (gather) move(/*back=*/false);
  in_range_ &= rule_.Update(operands_);
  if (gather) move(/*back=*/true);
}

}  // namespace gradserve
