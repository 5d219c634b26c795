#include "client/cpp/compressor.h"

namespace gradserve {

void Compressor::Compress(const Layout& layout, Request& request) {
  if (wire_ == v1::ENCODING_FLOAT32) return;
  v1::StepRequest& step = *request.header.mutable_step();
  step.mutable_reply()->set_bfloat16(true);
  auto next = request.data.begin();
  for (const uint32_t id : step.tensor_ids()) {
    Values& values = *next++;
    // Values to assign, such as counters and running means, stay exact.
    if (layout.entries()[id].trained != true) continue;
    values.encoding = wire_;
    if (wire_ != v1::ENCODING_INT8) continue;
    feedback_.resize(layout.entries().size());
    auto& [owed, left] = feedback_[id];
    owed.resize(values.floats.size());
    left.resize(values.floats.size());
    values.owed = owed.data();
    values.left = left.data();
  }
  // Feedback for rows would take as much memory as their table.
  for (const v1::Rows& rows : step.rows()) {
    if (layout.IsTrained(rows.name()) == true) next->encoding = v1::ENCODING_BFLOAT16;
    ++next;
  }
}

void Compressor::Commit(const v1::StepRequest& step) {
  for (const uint32_t id : step.tensor_ids()) {
    if (id < feedback_.size()) feedback_[id].owed.swap(feedback_[id].left);
  }
}

}  // namespace gradserve
