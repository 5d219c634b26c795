#include "server/rpc/unary_call.h"

#include <future>

#include "absl/strings/str_cat.h"
#include "proto/wire/frame.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

class FutureReplier final : public Replier {
 public:
  void Begin(Reply reply) override { reply_ = std::move(reply); }
  void Progress(size_t /*floats*/) override {}
  void End(bool diverged) override {
    if (reply_.header.has_step()) reply_.header.mutable_step()->set_diverged(diverged);
    promise_.set_value(std::move(reply_));
  }

  void Fail(const absl::Status& cause) override {
    reply_ = {};
    *reply_.header.mutable_error() = ToError(absl::UnavailableError(cause.message()));
    End(false);
  }

  std::future<Reply> future() { return promise_.get_future(); }

 private:
  Reply reply_;
  std::promise<Reply> promise_;
};

// False if `give_up` said so first.
bool Await(const auto& future, const std::function<bool()>& give_up) {
  while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (give_up()) return false;
  }
  return true;
}

absl::StatusOr<Reservation> Reserve(Backend backend, size_t bytes,
                                    const std::function<bool()>& cancelled) {
  GS_RETURN_IF_ERROR(backend.memory.CouldFit(bytes));
  const auto promise = std::make_shared<std::promise<Reservation>>();
  std::future<Reservation> future = promise->get_future();
  auto reservation = backend.memory.ReserveInTurn(
      bytes, promise.get(),
      [promise](Reservation granted) { promise->set_value(std::move(granted)); });
  GS_RETURN_IF_ERROR(reservation.status());
  if (*reservation) return **std::move(reservation);
  const Clock::time_point deadline = Clock::now() + backend.patience;
  if (Await(future, [&] { return cancelled() || Clock::now() > deadline; }) ||
      !backend.memory.Withdraw(promise.get())) {
    return future.get();
  }
  return NoRoomError(bytes);
}

// Moves the values that the request's tensors list into the call's payload.
absl::Status Stage(Backend backend, Call& call, const std::function<bool()>& cancelled) {
  v1::ExchangeRequest& request = call.request;
  std::vector<v1::Tensor*> tensors;
  const auto collect = [&](auto* listed) {
    for (v1::Tensor& tensor : *listed) tensors.push_back(&tensor);
  };
  if (request.has_open()) collect(request.mutable_open()->mutable_tensors());
  if (request.has_open()) collect(request.mutable_open()->mutable_load());
  if (request.has_edit()) collect(request.mutable_edit()->mutable_add());
  if (request.has_edit()) collect(request.mutable_edit()->mutable_load());
  if (request.has_step()) collect(request.mutable_step()->mutable_gradients());
  if (request.has_step()) request.mutable_step()->mutable_reply()->clear_known_tensors();
  if (request.has_pull()) request.mutable_pull()->mutable_reply()->clear_known_tensors();
  if (!request.step().tensor_ids().empty()) {
    return absl::InvalidArgumentError("tensor_ids is for streams; expected gradients by name");
  }

  size_t count = 0;
  std::vector<size_t> listed_counts;
  for (const v1::Tensor* tensor : tensors) {
    if (tensor->zeros() && !tensor->values().empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quote(tensor->name()), " sets zeros and lists values"));
    }
    if (!tensor->zeros()) count += listed_counts.emplace_back(tensor->values_size());
  }
  GS_ASSIGN_OR_RETURN(Reservation reservation, Reserve(backend, count * sizeof(float), cancelled));
  call.payload = Payload(count, std::move(reservation));
  call.payload.listed_counts = std::move(listed_counts);
  for (v1::Tensor* tensor : tensors) {
    const google::protobuf::RepeatedField<float> values = std::move(*tensor->mutable_values());
    call.payload.Append(std::as_bytes(std::span(values.data(), values.size())));
  }
  return absl::OkStatus();
}

void ListValues(std::vector<Segment>& data, v1::Snapshot& snapshot) {
  auto segment = data.begin();
  for (v1::Tensor& tensor : *snapshot.mutable_tensors()) {
    size_t left = *ElementCount(ShapeOf(tensor));
    tensor.mutable_values()->Reserve(static_cast<int>(left));
    while (left > 0) {
      const auto part = segment->values.first(std::min(left, segment->values.size()));
      tensor.mutable_values()->Add(part.data(), part.data() + part.size());
      left -= part.size();
      segment->values = segment->values.subspan(part.size());
      if (segment->values.empty()) ++segment;
    }
  }
}

}  // namespace

absl::StatusOr<v1::ExchangeResponse> CallAndWait(Backend backend, v1::ExchangeRequest request,
                                                 const std::function<bool()>& cancelled) {
  auto replier = std::make_shared<FutureReplier>();
  std::future<Reply> future = replier->future();
  Call call;
  call.request = std::move(request);
  call.max_reply_bytes = kMaxMessageBytes;
  call.replier = std::move(replier);
  if (const absl::Status staged = Stage(backend, call, cancelled); staged.ok()) {
    backend.registry.Submit(std::move(call));
  } else {
    call.Refuse(staged);
  }
  if (!Await(future, cancelled)) return absl::CancelledError("the call was cancelled");

  Reply reply = future.get();
  v1::ExchangeResponse& header = reply.header;
  if (header.has_error()) return FromError(header.error());
  if (header.has_step()) ListValues(reply.data, *header.mutable_step()->mutable_snapshot());
  if (header.has_pull()) ListValues(reply.data, *header.mutable_pull()->mutable_snapshot());
  return std::move(header);
}

}  // namespace gradserve
