// A timer for the Python benchmarks: step_timer ADDRESS SIZE. The address "echo" times the floor.
#include "tests/bench/compare.h"
#include "tests/bench/echo.h"
#include "tests/bench/model.h"

int main(int /*argc*/, char** argv) {
  using namespace gradserve;
  Model model(argv[2]);
  if (argv[1] == std::string("echo")) {
    const Echo echo(model.gradient.size() * sizeof(float), /*polls=*/false);
    ServeTimer([&] { echo.RoundTrip(model.gradient, model.parameter); });
  } else {
    const auto session = model.Open(argv[1]);
    ServeTimer([&] { model.Step(*session); });
  }
}
