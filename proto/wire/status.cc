#include "proto/wire/status.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/text.h"

namespace gradserve {

absl::Status WithReason(absl::Status status, v1::Reason reason) {
  if (reason != v1::REASON_UNSPECIFIED) {
    status.SetPayload(kReasonTrailer, absl::Cord(v1::Reason_Name(reason)));
  }
  return status;
}

v1::Reason ReasonOf(const absl::Status& status) {
  v1::Reason reason = v1::REASON_UNSPECIFIED;
  if (const auto name = status.GetPayload(kReasonTrailer)) {
    v1::Reason_Parse(std::string(*name), &reason);
  }
  return reason;
}

absl::Status Annotate(const absl::Status& status, const std::string& context) {
  if (status.ok()) return status;
  return WithReason({status.code(), absl::StrCat(context, ": ", status.message())},
                    ReasonOf(status));
}

absl::Status InSession(const absl::Status& status, const std::string& name) {
  return status.ok() ? status : Annotate(status, "session " + Quote(name));
}

absl::Status MovedOnError(uint64_t version, uint64_t expected) {
  return WithReason(absl::FailedPreconditionError(
                        absl::StrCat("has moved on to version ", version, "; expected ", expected)),
                    v1::REASON_MOVED_ON);
}

v1::Error ToError(const absl::Status& status) {
  v1::Error error;
  error.set_code(static_cast<int>(status.code()));
  error.set_message(std::string(status.message()));
  error.set_reason(ReasonOf(status));
  return error;
}

absl::Status FromError(const v1::Error& error) {
  return WithReason({static_cast<absl::StatusCode>(error.code()), error.message()}, error.reason());
}

}  // namespace gradserve
