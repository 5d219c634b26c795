// The C++ side of python_bench.py: step_timer ADDRESS SIZE. For each number of seconds on stdin,
// steps for that long and prints the median time.
#include <iostream>

#include "tests/bench/compare.h"
#include "tests/bench/model.h"

int main(int /*argc*/, char** argv) {
  const gradserve::Model model(argv[2]);
  const auto session = model.Open(argv[1]);
  for (double slice = 0; std::cin >> slice;) {
    std::cout << gradserve::Compare({[&] { model.Step(*session); }}, 1, slice)[0].seconds
              << std::endl;
  }
}
