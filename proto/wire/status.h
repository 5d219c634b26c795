// Errors as both ends see them: an absl::Status that may carry a v1::Reason.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gradserve/v1/calls.pb.h"

#define GS_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status gs_status = (expression); !gs_status.ok()) return gs_status; \
  } while (false)

#define GS_PASTE_EXPANDED(a, b) a##b
#define GS_PASTE(a, b) GS_PASTE_EXPANDED(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GS_ASSIGN_OR_RETURN(target, expression)                                   \
  auto GS_PASTE(gs_or, __LINE__) = (expression);                                  \
  if (!GS_PASTE(gs_or, __LINE__).ok()) return GS_PASTE(gs_or, __LINE__).status(); \
  target = *std::move(GS_PASTE(gs_or, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace gradserve {

// The trailer in which a failed unary call names its v1::Reason.
inline constexpr const char* kReasonTrailer = "gradserve-reason";

absl::Status WithReason(absl::Status status, v1::Reason reason);
v1::Reason ReasonOf(const absl::Status& status);

// Puts "context: " before the message of an error, and keeps its code and reason.
absl::Status Annotate(const absl::Status& status, const std::string& context);

// Annotates it with the session's name.
absl::Status InSession(const absl::Status& status, const std::string& name);

absl::Status MovedOnError(uint64_t version, uint64_t expected);

v1::Error ToError(const absl::Status& status);
absl::Status FromError(const v1::Error& error);

}  // namespace gradserve
