// One Adam step through a real server, against a bare TCP echo of the same bytes.
// Arguments: models as PARAMETERS or PARAMETERSxTENSORS.
#include <cstdio>

#include "tests/bench/compare.h"
#include "tests/bench/echo.h"
#include "tests/bench/model.h"
#include "tests/support/process.h"

namespace gradserve {
namespace {

void Measure(const std::string& size) {
  Model model(size);
  const Echo echo(model.gradient.size() * sizeof(float), /*polls=*/false);
  const Echo polling_echo(model.gradient.size() * sizeof(float), /*polls=*/true);
  const ServerProcess server;
  const auto session = model.Open(server.address());
  const ServerProcess closed({"--secure"});
  const auto encrypted =
      model.Open(closed.address(), kUnlogged, "bench", closed.data_directory() + "/credentials");
  const std::vector<Timing> timings =
      Compare({[&] { echo.RoundTrip(model.gradient, model.parameter); },
               [&] { polling_echo.RoundTrip(model.gradient, model.parameter); },
               [&] { model.Step(*session); }, [&] { model.Step(*encrypted); }},
              /*rounds=*/11, /*slice=*/0.15);
  std::printf("%14s %12.1f %12.1f %12.1f %11.2fx %12.1f %10.2fx %11.1f\n", size.c_str(),
              timings[0].seconds * 1e6, timings[1].seconds * 1e6, timings[2].seconds * 1e6,
              timings[2].ratio, timings[3].seconds * 1e6, timings[3].ratio,
              static_cast<double>(server.PeakBytes()) / (1 << 20));
  std::fflush(stdout);
}

}  // namespace
}  // namespace gradserve

int main(int argc, char** argv) {
  std::vector<std::string> models(argv + 1, argv + argc);
  if (models.empty()) models = {"1024", "65536", "1048576", "26214400", "256x10000"};
  std::printf("%14s %12s %12s %12s %12s %12s %11s %11s\n", "parameters", "echo (us)",
              "polling (us)", "step (us)", "step / echo", "TLS (us)", "TLS / echo", "server MiB");
  for (const std::string& model : models) gradserve::Measure(model);
}
