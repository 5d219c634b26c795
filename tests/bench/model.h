// The tensors that a benchmark steps, and a session of Adam for them.
#pragma once

#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/cpp/client.h"
#include "tests/support/optimizers.h"

namespace gradserve {

inline constexpr const char* kUnlogged = "durability: DURABILITY_CHECKPOINT";

struct Model {
  // `sizes` lists PARAMETERS or PARAMETERSxTENSORS, with commas.
  explicit Model(const std::string& sizes) {
    std::vector<int64_t> counts;
    for (const auto size : absl::StrSplit(sizes, ',')) {
      const std::pair<std::string, std::string> parts = absl::StrSplit(size, 'x');
      counts.insert(counts.end(), parts.second.empty() ? 1 : std::stoll(parts.second),
                    std::stoll(parts.first));
    }
    gradient.resize(std::reduce(counts.begin(), counts.end()));
    parameter.resize(gradient.size());
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (float& value : gradient) value = normal(random);
    for (int64_t start = 0; const int64_t count : counts) {
      const std::string name = "layers." + std::to_string(gradients.size()) + ".weight";
      gradients.emplace_back(name, Shape{count}, &gradient[start]);
      parameters.emplace_back(name, Shape{count}, &parameter[start]);
      start += count;
    }
  }

  std::unique_ptr<client::Session> Open(const std::string& address,
                                        const std::string& settings = kUnlogged,
                                        const std::string& name = "bench",
                                        const std::string& credentials = "") const {
    client::OpenOptions options{Parse<v1::Settings>(settings), gradients};
    options.settings.mutable_optimizer()->mutable_adam();
    return client::Client::Connect(address, {.credentials = credentials})
        ->Open(name, options)
        .value();
  }

  void Step(client::Session& session) const {
    if (!session.StepInto(gradients, parameters).ok()) std::abort();
  }

  std::vector<float> gradient;
  std::vector<float> parameter;
  std::vector<Input> gradients;
  std::vector<Output> parameters;
};

}  // namespace gradserve
