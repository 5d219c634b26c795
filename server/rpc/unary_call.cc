#include "server/rpc/unary_call.h"

#include <future>
#include <thread>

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

// Moves the values that the request's tensors list into the call's payload.
absl::Status Stage(Backend backend, Call& call, const std::function<bool()>& cancelled,
                   std::optional<Reservation> room) {
  v1::ExchangeRequest& request = call.request;
  if (request.has_step() || request.has_pull()) MutableSelection(request).clear_known_tensors();
  if (!request.step().tensor_ids().empty()) {
    return absl::InvalidArgumentError("tensor_ids is for streams; expected gradients by name");
  }

  if (SelectionOf(request).all_tables() || !SelectionOf(request).tables().empty()) {
    return absl::InvalidArgumentError("whole tables are for streams; expected lookups");
  }

  std::vector<google::protobuf::RepeatedField<float>*> lists;
  for (const v1::Tensor* tensor : TensorsOf(request)) {
    if (tensor->zeros() && !tensor->values().empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quote(tensor->name()), " sets zeros and lists values"));
    }
    if (!tensor->zeros()) lists.push_back(const_cast<v1::Tensor*>(tensor)->mutable_values());
  }
  const auto collect_rows = [&](auto* listed) {
    for (v1::Rows& rows : *listed) lists.push_back(rows.mutable_values());
  };
  if (request.has_step()) collect_rows(request.mutable_step()->mutable_rows());
  if (request.has_edit()) collect_rows(request.mutable_edit()->mutable_load_rows());

  size_t count = 0;
  std::vector<size_t> listed_counts;
  listed_counts.reserve(lists.size());
  for (const auto* list : lists) count += listed_counts.emplace_back(list->size());
  if (!room) {
    GS_ASSIGN_OR_RETURN(room, ReserveOrWait(backend, count * sizeof(float), cancelled));
  }
  call.payload = Payload(count, room->Split(count * sizeof(float)));
  call.payload.listed_counts = std::move(listed_counts);
  for (auto* list : lists) {
    const google::protobuf::RepeatedField<float> values = std::move(*list);
    call.payload.Append(std::as_bytes(std::span(values.data(), values.size())));
  }
  return absl::OkStatus();
}

// Not before now, or the pushes of a round would hold what its last one needs.
absl::Status MakeRoomFor(Reply& reply, Backend backend, const std::function<bool()>& cancelled) {
  size_t bytes = 0;
  for (const Segment& segment : reply.data) bytes += 2 * segment.values.size_bytes();
  // Briefly, since the reply holds blocks that the steps behind it may be waiting to overwrite.
  for (const auto deadline = Clock::now() + std::chrono::seconds(2);
       Clock::now() < deadline && !cancelled();) {
    if (std::optional<Reservation> room = backend.memory.TryReserve(bytes)) {
      reply.room = *std::move(room);
      return absl::OkStatus();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return absl::UnavailableError("there was no memory for the reply; send the call again");
}

void ListValues(std::vector<Segment>& data, v1::Snapshot& snapshot) {
  auto segment = data.begin();
  const auto list = [&](size_t left, google::protobuf::RepeatedField<float>& values) {
    values.Reserve(static_cast<int>(left));
    while (left > 0) {
      const auto part = segment->values.first(std::min(left, segment->values.size()));
      values.Add(part.data(), part.data() + part.size());
      left -= part.size();
      segment->values = segment->values.subspan(part.size());
      if (segment->values.empty()) ++segment;
    }
  };
  for (v1::Tensor& tensor : *snapshot.mutable_tensors())
    list(*ElementCount(ShapeOf(tensor)), *tensor.mutable_values());
  for (v1::Rows& rows : *snapshot.mutable_rows())
    list(rows.found().size() * rows.width(), *rows.mutable_values());
}

}  // namespace

absl::StatusOr<Reservation> ReserveOrWait(Backend backend, size_t bytes,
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

absl::StatusOr<Reply> CallAndWait(Backend backend, v1::ExchangeRequest request,
                                  const std::function<bool()>& cancelled,
                                  std::optional<Reservation> room) {
  auto replier = std::make_shared<FutureReplier>();
  std::future<Reply> future = replier->future();
  Call call;
  call.request = std::move(request);
  call.max_reply_bytes = kMaxMessageBytes;
  call.replier = std::move(replier);
  if (const absl::Status staged = Stage(backend, call, cancelled, std::move(room)); staged.ok()) {
    backend.registry.Submit(std::move(call));
  } else {
    call.Refuse(staged);
  }
  if (!Await(future, cancelled)) return absl::CancelledError("the call was cancelled");

  Reply reply = future.get();
  v1::ExchangeResponse& header = reply.header;
  if (header.has_error()) return FromError(header.error());
  GS_RETURN_IF_ERROR(MakeRoomFor(reply, backend, cancelled));
  if (header.has_step()) ListValues(reply.data, *header.mutable_step()->mutable_snapshot());
  if (header.has_pull()) ListValues(reply.data, *header.mutable_pull()->mutable_snapshot());
  reply.data.clear();
  return reply;
}

}  // namespace gradserve
