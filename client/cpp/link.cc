#include "client/cpp/link.h"

#include <thread>

#include "absl/container/inlined_vector.h"
#include "client/cpp/stream.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

struct Link::Streams {
  explicit Streams(size_t count) : open(count) {}
  ~Streams() {
    for (const auto& stream : open) {
      if (stream) stream->Abort(InterruptedError());
    }
    for (const auto& stream : open) {
      while (stream && stream->phase() != ClientStream::Phase::kEnded) {
        if (const auto event = queue.Next()) ClientStream::Dispatch(*event);
      }
    }
  }

  Queue queue;
  std::vector<std::unique_ptr<ClientStream>> open;
};

// The legs of one call, on their way.
class Link::Flight {
 public:
  Flight(Link& link, std::span<Leg> legs, Effort effort)
      : link_(link),
        effort_(effort),
        timeout_(effort == Effort::kPersist ? link.options_.reconnect_timeout : Seconds(0)) {
    for (Leg& leg : legs) tries_.push_back({&leg, Backoff(timeout_)});
  }

  absl::Status Run(const Interrupt& interrupt, absl::FunctionRef<void()> headed) {
    while (true) {
      GS_RETURN_IF_ERROR(Drive(interrupt, /*may_send=*/true));
      headed();
      for (const Try& each : tries_) {
        if (each.sent) StreamOf(each)->Release();
      }
      GS_RETURN_IF_ERROR(Drive(interrupt, /*may_send=*/false));
      if (std::ranges::none_of(tries_, [](const Try& each) { return each.due.has_value(); }))
        return absl::OkStatus();
      for (Try& each : tries_) each.due = each.due.value_or(Instant());
    }
  }

 private:
  using Phase = ClientStream::Phase;

  struct Try {
    Leg* leg;
    Backoff backoff;
    std::optional<Instant> due = Instant();  // When to send it, if it is still to be sent.
    bool sent = false;                       // Its stream is working on it.
  };

  std::unique_ptr<ClientStream>& StreamOf(const Try& each) {
    return link_.streams_->open[each.leg->server];
  }

  // Until each leg is held or over, or waits to be sent when it may not be.
  absl::Status Drive(const Interrupt& interrupt, bool may_send) {
    while (true) {
      bool busy = false;
      Instant wake = Instant::max();
      for (Try& each : tries_) {
        if (each.sent) Look(each);
        if (may_send && each.due && *each.due <= Instant::clock::now()) Send(each);
        if (may_send && each.due) wake = std::min(wake, *each.due);
        busy |= each.sent ? StreamOf(each)->phase() != Phase::kHeld : may_send && each.due;
      }
      if (!busy) return absl::OkStatus();
      const std::optional<Queue::Event> event = link_.streams_->queue.Next(wake);
      if ((!event || ClientStream::Dispatch(*event)) && interrupt()) return InterruptedError();
    }
  }

  void Send(Try& each) {
    each.due.reset();
    std::unique_ptr<ClientStream>& stream = StreamOf(each);
    if (!stream && effort_ == Effort::kIfConnected) {
      each.leg->status = absl::UnavailableError("not connected");
      return;
    }
    if (!stream)
      stream =
          std::make_unique<ClientStream>(link_.endpoints_[each.leg->server], link_.streams_->queue);
    each.leg->status = absl::OkStatus();
    each.sent = true;
    stream->Begin(*each.leg->request, each.leg->reply);
  }

  void Look(Try& each) {
    std::unique_ptr<ClientStream>& stream = StreamOf(each);
    Leg& leg = *each.leg;
    // A refusal has no data, and may only say that the server is busy.
    if (leg.reply.has_error()) stream->Release();
    if (stream->phase() == Phase::kEnded) {
      leg.status = std::exchange(stream, nullptr)->failure();
    } else if (stream->phase() != Phase::kIdle) {
      return;
    } else if (leg.reply.has_error()) {
      leg.status = FromError(leg.reply.error());
    }
    each.sent = false;
    if (!absl::IsUnavailable(leg.status)) return;
    each.due = each.backoff.Next();
    if (!each.due) leg.status = Unreachable(link_.address(leg.server), timeout_, leg.status);
  }

  Link& link_;
  const Effort effort_;
  const Seconds timeout_;
  absl::InlinedVector<Try, 4> tries_;
};

Link::Link(std::vector<Endpoint> endpoints, ClientOptions options)
    : endpoints_(std::move(endpoints)), options_(std::move(options)) {}

Link::~Link() = default;

absl::Status Link::Call(std::span<Leg> legs, Effort effort, const Interrupt& interrupt,
                        absl::FunctionRef<void()> headed) {
  bool lends_memory = false;
  for (const Leg& leg : legs) {
    lends_memory |= !leg.request->data.empty();
    if (const size_t size = leg.request->header.ByteSizeLong();
        size > kMaxMessageBytes - 2 * kPackedChunkBytes) {
      return absl::ResourceExhaustedError("the call's keys and names take " + BytesText(size) +
                                          "; expected at most 62 MiB, or about 8 million keys");
    }
  }
  if (!streams_) streams_ = std::make_unique<Streams>(size());
  absl::Status status = Flight(*this, legs, effort).Run(interrupt, headed);
  if (status.ok()) return status;
  if (interrupt.inputs_owner || !lends_memory) {
    // gRPC cannot cancel a write that is stuck in a full socket.
    std::thread([streams = std::move(streams_), owner = interrupt.inputs_owner]() mutable {
      streams.reset();
    }).detach();
  }
  streams_.reset();
  return status;
}

absl::StatusOr<v1::ExchangeResponse> Link::CallOne(size_t server, Request& request, Effort effort,
                                                   const Interrupt& interrupt) {
  Leg leg{server, &request};
  GS_RETURN_IF_ERROR(Call({&leg, 1}, effort, interrupt));
  GS_RETURN_IF_ERROR(leg.status);
  return std::move(leg.reply);
}

}  // namespace gradserve
