#include "server/rpc/event_loop.h"

#include "proto/wire/poller.h"

namespace gradserve {
namespace {

constexpr std::chrono::milliseconds kTickPeriod{100};

thread_local const EventLoop* current_loop = nullptr;

}  // namespace

void EventLoop::Start(std::function<void()> tick) {
  thread_ = std::thread([this, tick = std::move(tick)] {
    current_loop = this;
    Poll(tick);
  });
}

void EventLoop::Stop() {
  {
    const Lock lock(mutex_);
    stopped_ = true;
  }
  queue_->Shutdown();
  thread_.join();
}

bool EventLoop::on_loop() const { return current_loop == this; }

void EventLoop::Post(std::function<void()> task) {
  const Lock lock(mutex_);
  if (stopped_) return;
  posted_.push_back(std::move(task));
  if (posted_.size() == 1) wake_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &on_wake_);
}

void EventLoop::RunPosted() {
  std::vector<std::function<void()>> tasks;
  {
    const Lock lock(mutex_);
    tasks.swap(posted_);
  }
  for (const std::function<void()>& task : tasks) task();
}

void EventLoop::Poll(const std::function<void()>& tick) {
  Poller poller;
  Clock::time_point next_tick = Clock::now();
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    const auto result = poller.Next(*queue_, &tag, &ok, next_tick);
    if (result == grpc::CompletionQueue::SHUTDOWN) return;
    if (result == grpc::CompletionQueue::GOT_EVENT) (*static_cast<Handler*>(tag))(ok);
    if (Clock::now() >= next_tick) {
      tick();
      next_tick = Clock::now() + kTickPeriod;
    }
  }
}

}  // namespace gradserve
