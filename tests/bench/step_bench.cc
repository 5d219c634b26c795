// One Adam step through a real server, against a bare TCP echo of the same bytes.
// Arguments: models as PARAMETERS or PARAMETERSxTENSORS.
#include <cstdio>
#include <random>

#include "client/cpp/client.h"
#include "tests/bench/compare.h"
#include "tests/bench/echo.h"
#include "tests/support/process.h"

namespace gradserve {
namespace {

void Measure(const std::string& model) {
  const size_t split = model.find('x');
  const int64_t each = std::stoll(model);
  const int64_t tensors = split == std::string::npos ? 1 : std::stoll(model.substr(split + 1));
  std::vector<float> gradient(each * tensors);
  std::vector<float> parameter(gradient.size());
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (float& value : gradient) value = normal(random);

  std::vector<Input> gradients;
  std::vector<Output> parameters;
  for (int64_t i = 0; i < tensors; ++i) {
    const std::string name = "layers." + std::to_string(i) + ".weight";
    gradients.emplace_back(name, Shape{each}, &gradient[i * each]);
    parameters.emplace_back(name, Shape{each}, &parameter[i * each]);
  }
  const Echo echo(gradient.size() * sizeof(float), /*polls=*/false);
  const Echo polling_echo(gradient.size() * sizeof(float), /*polls=*/true);
  const ServerProcess server;
  client::OpenOptions options{.parameters = gradients};
  options.settings.mutable_optimizer()->mutable_adam();
  const auto session = client::Client::Connect(server.address())->Open("bench", options).value();

  const std::vector<Timing> timings = Compare({[&] { echo.RoundTrip(gradient, parameter); },
                                               [&] { polling_echo.RoundTrip(gradient, parameter); },
                                               [&] {
                                                 if (!session->StepInto(gradients, parameters).ok())
                                                   std::abort();
                                               }},
                                              /*rounds=*/11, /*slice=*/0.15);
  std::printf("%14s %12.1f %12.1f %12.1f %11.2fx %11.1f\n", model.c_str(), timings[0].seconds * 1e6,
              timings[1].seconds * 1e6, timings[2].seconds * 1e6, timings[2].ratio,
              static_cast<double>(server.PeakBytes()) / (1 << 20));
  std::fflush(stdout);
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) {
  std::vector<std::string> models(argv + 1, argv + argc);
  if (models.empty()) models = {"1024", "65536", "1048576", "26214400", "256x10000"};
  std::printf("%14s %12s %12s %12s %12s %11s\n", "parameters", "echo (us)", "polling (us)",
              "step (us)", "step / echo", "server MiB");
  for (const std::string& model : models) gradserve::Measure(model);
}
