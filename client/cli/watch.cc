// gradserve watch: the status page, in a terminal.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <iostream>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "proto/wire/json.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::cli {
namespace {

constexpr size_t kSamples = 48;
constexpr size_t kWorkersShown = 8;

class Series {
 public:
  void Add(bool known, double value) {
    if (known && std::isfinite(value)) values_.push_back(value);
    if (values_.size() > kSamples) values_.pop_front();
  }

  Row Plot(const char* title) const {
    if (values_.empty()) return {title, "-"};
    constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const auto [low, high] = std::ranges::minmax(values_);
    const double range = high / 2 - low / 2;  // Halves cannot overflow.
    std::string bars;
    for (const double value : values_)
      bars += kBars[range > 0 ? std::lround((value / 2 - low / 2) / range * 7) : 0];
    return {title, absl::StrFormat("%-10.4g", values_.back()), bars};
  }

 private:
  std::deque<double> values_;
};

class Card {
 public:
  std::string Update(v1::SessionInfo info, double time) {
    if (!info.damage().empty()) return absl::StrCat(info.name(), " ", info.damage(), "\n");
    if (info.incarnation() != incarnation_ || time <= time_) *this = {};
    speed_.Add(incarnation_ != 0,
               static_cast<double>(info.step() - std::min(step_, info.step())) / (time - time_));
    loss_.Add(info.has_loss(), info.loss());
    norm_.Add(info.has_gradient_norm(), info.gradient_norm());
    rate_.Add(info.has_rate(), info.rate());
    incarnation_ = info.incarnation();
    step_ = info.step();
    time_ = time;

    auto& workers = *info.mutable_workers();
    const auto rank = [](const v1::WorkerInfo& worker) {
      return std::tuple(worker.connected(), worker.awaited(), worker.lag());
    };
    std::stable_sort(workers.begin(), workers.end(),
                     [&](const auto& a, const auto& b) { return rank(a) > rank(b); });
    const int hidden = std::max<int>(workers.size() - kWorkersShown, 0);
    workers.DeleteSubrange(workers.size() - hidden, hidden);
    return absl::StrCat(
        info.name(), ": step ", info.step(), ", ", ModeName(info.settings().mode()), ", ",
        BytesText(info.bytes()), ", ",
        info.has_checkpoint_age() ? absl::StrFormat("checkpoint %.0f s ago", info.checkpoint_age())
                                  : "in memory alone",
        info.diverged() ? ", DIVERGED\n" : "\n",
        Table({loss_.Plot("loss"), norm_.Plot("gradient norm"), rate_.Plot("learning rate"),
               speed_.Plot("steps a second")}),
        WorkerTable(info), hidden > 0 ? absl::StrCat("and ", hidden, " more\n") : "");
  }

 private:
  uint64_t incarnation_ = 0;
  uint64_t step_ = 0;
  double time_ = 0;
  Series loss_, norm_, rate_, speed_;
};

std::string Frame(const v1::ListResponse& status, std::map<std::string, Card>& cards) {
  const v1::ServerInfo& server = status.server();
  std::string text =
      absl::StrCat("gradserve ", server.version(), ": ", BytesText(server.memory_used()), " of ",
                   BytesText(server.memory_limit()), ", ", server.streams(), " streams\n");
  std::map<std::string, Card> before = std::exchange(cards, {});
  for (const v1::SessionInfo& info : status.sessions()) {
    text +=
        "\n" + (cards[info.name()] = std::move(before[info.name()])).Update(info, server.uptime());
  }
  return status.sessions().empty() ? text + "\nthere are no sessions yet\n" : text;
}

}  // namespace

absl::Status Watch(const client::Client& client, const Arguments& arguments) {
  const bool redraws = isatty(STDOUT_FILENO) != 0 && !arguments.json;
  std::map<std::string, Card> cards;
  for (size_t shown = 0; std::cout && (arguments.count == 0 || shown < arguments.count); ++shown) {
    if (shown > 0) std::this_thread::sleep_for(Seconds(arguments.interval));
    absl::StatusOr<v1::ListResponse> status = client.List(/*watch=*/true);
    // The server may be restarting.
    if (absl::IsUnavailable(status.status()) && shown > 0) {
      std::cerr << "gradserve: " << status.status().message() << "\n";
      continue;
    }
    GS_RETURN_IF_ERROR(status.status());
    auto& sessions = *status->mutable_sessions();
    const auto other = [&](const v1::SessionInfo& info) {
      return !arguments.session.empty() && info.name() != arguments.session;
    };
    sessions.erase(std::remove_if(sessions.begin(), sessions.end(), other), sessions.end());
    if (shown == 0 && sessions.empty() && !arguments.session.empty())
      return client.Describe(arguments.session).status();
    std::cout << (redraws ? "\x1b[H\x1b[J" : "")
              << (arguments.json ? Json(*status, /*pretty=*/false) : Frame(*status, cards))
              << std::endl;
  }
  return absl::OkStatus();
}

}  // namespace gradserve::cli
