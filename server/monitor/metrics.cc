#include "server/monitor/metrics.h"

#include <prometheus/client_metric.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <optional>

namespace gradserve {
namespace {

using Value = std::optional<double>;

Value If(bool present, double value) { return present ? Value(value) : std::nullopt; }

class Families {
 public:
  explicit Families(const v1::ListResponse& listing) : listing_(listing) {}

  void OfServer(const std::string& name, const char* help, double value,
                std::vector<prometheus::ClientMetric::Label> labels = {}) {
    Start("gradserve_" + name, help);
    Add(value, std::move(labels));
  }

  void OfSessions(const std::string& name, const char* help,
                  Value (*value_of)(const v1::SessionInfo&)) {
    Start("gradserve_session_" + name, help);
    for (const v1::SessionInfo& info : listing_.sessions()) {
      const Value value =
          info.damage().empty() || name == "damaged" ? value_of(info) : std::nullopt;
      if (value) Add(*value, {{"session", info.name()}});
    }
    if (families_.back().metric.empty()) families_.pop_back();
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  void Start(const std::string& name, const char* help) {
    families_.push_back({name, help,
                         name.ends_with("_total") ? prometheus::MetricType::Counter
                                                  : prometheus::MetricType::Gauge});
  }

  void Add(double value, std::vector<prometheus::ClientMetric::Label> labels) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = value;
  }

  const v1::ListResponse& listing_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace

std::string MetricsText(const v1::ListResponse& listing) {
  using Info = const v1::SessionInfo&;
  const v1::ServerInfo& server = listing.server();
  Families all(listing);
  all.OfServer("build_info", "The server's version.", 1, {{"version", server.version()}});
  all.OfServer("uptime_seconds", "Since the server started.", server.uptime());
  all.OfServer("memory_used_bytes", "Of state, staged pushes and snapshots.", server.memory_used());
  all.OfServer("memory_limit_bytes", "What --max-memory allows.", server.memory_limit());
  all.OfServer("streams", "Open streams.", server.streams());
  all.OfServer("sessions", "Sessions, damaged ones too.", listing.sessions_size());
  all.OfSessions("steps_total", "Optimizer steps. A restore lowers it.",
                 [](Info s) { return Value(s.step()); });
  all.OfSessions("dropped_gradients_total", "Gradients that came too late.",
                 [](Info s) { return Value(s.dropped()); });
  all.OfSessions("loss", "The last that a worker reported.",
                 [](Info s) { return If(s.has_loss(), s.loss()); });
  all.OfSessions("gradient_norm", "Of a recent step, before clipping.",
                 [](Info s) { return If(s.has_gradient_norm(), s.gradient_norm()); });
  all.OfSessions("learning_rate", "Of the first group, after the schedule.",
                 [](Info s) { return If(s.has_rate(), s.rate()); });
  all.OfSessions("memory_bytes", "Of parameters and accumulators.",
                 [](Info s) { return Value(s.bytes()); });
  all.OfSessions("parameters", "In dense tensors.",
                 [](Info s) { return Value(s.parameter_count()); });
  all.OfSessions("rows", "In tables.", [](Info s) { return Value(s.row_count()); });
  all.OfSessions("workers", "Connected workers.",
                 [](Info s) { return Value(s.connected_workers()); });
  all.OfSessions("largest_lag_steps", "Steps since the last push of the slowest connected worker.",
                 [](Info s) {
                   Value lag;
                   for (const v1::WorkerInfo& worker : s.workers())
                     lag = std::max(lag, If(worker.connected(), worker.lag()));
                   return lag;
                 });
  all.OfSessions("checkpoint_age_seconds", "Since the newest checkpoint, or the server's start.",
                 [](Info s) { return If(s.has_checkpoint_age(), s.checkpoint_age()); });
  all.OfSessions("diverged", "1 if a parameter has saturated.",
                 [](Info s) { return Value(s.diverged() ? 1 : 0); });
  all.OfSessions("damaged", "1 if its files are damaged.",
                 [](Info s) { return Value(s.damage().empty() ? 0 : 1); });
  return all.Text();
}

}  // namespace gradserve
