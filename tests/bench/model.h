// The tensors that a benchmark steps, and a session of Adam for them.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "tests/support/optimizers.h"

namespace gradserve {

inline constexpr const char* kUnlogged = "durability: DURABILITY_CHECKPOINT";

struct Model {
  // `size` is PARAMETERS or PARAMETERSxTENSORS.
  explicit Model(const std::string& size) {
    const size_t split = size.find('x');
    const int64_t each = std::stoll(size);
    const int64_t tensors = split == std::string::npos ? 1 : std::stoll(size.substr(split + 1));
    gradient.resize(each * tensors);
    parameter.resize(gradient.size());
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (float& value : gradient) value = normal(random);
    for (int64_t i = 0; i < tensors; ++i) {
      const std::string name = "layers." + std::to_string(i) + ".weight";
      gradients.emplace_back(name, Shape{each}, &gradient[i * each]);
      parameters.emplace_back(name, Shape{each}, &parameter[i * each]);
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
