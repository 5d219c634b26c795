#include "server/session/differences.h"

#include "absl/strings/str_join.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"

namespace gradserve {

void CompareTensor(const v1::Tensor& given, const DenseTensor& held, const Groups& groups,
                   bool may_move, std::vector<std::string>& differences) {
  if (!std::ranges::equal(given.shape(), held.shape)) {
    differences.push_back(absl::StrCat("tensor ", Quote(held.name), " has shape ",
                                       ShapeText(ShapeOf(given)), ", but the session has ",
                                       ShapeText(held.shape)));
  }
  const absl::StatusOr<uint32_t> group = groups.Find(given.group());
  const bool before_its_move = group.ok() && !groups.rules()[*group]->takes_gradients();
  const bool moving = may_move && !groups.rules()[held.group]->takes_gradients();
  if (given.group() != groups.name(held.group) && !before_its_move && !moving) {
    differences.push_back(absl::StrCat("tensor ", Quote(held.name), " is in group ",
                                       Quote(given.group()), ", but the session has it in ",
                                       Quote(groups.name(held.group))));
  }
}

absl::Status MismatchError(const std::vector<std::string>& differences, const std::string& advice) {
  const auto shown = std::min<ptrdiff_t>(std::ssize(differences), 5);
  std::string message = absl::StrJoin(differences.begin(), differences.begin() + shown, "; ");
  if (shown < std::ssize(differences)) {
    absl::StrAppend(&message, "; and ", std::ssize(differences) - shown, " more differences");
  }
  if (!advice.empty()) absl::StrAppend(&message, ". ", advice);
  return WithReason(absl::FailedPreconditionError(message), v1::REASON_MISMATCH);
}

}  // namespace gradserve
