"""cmake --install, and a project outside the tree that uses what it installed."""

import pytest
from support.processes import BIN, run, snippets

MAIN = """
#include "client/cpp/client.h"

int main(int, char** argv) {
  using namespace gradserve;
  Vector w = Vector::Ones(2);
  client::OpenOptions options{.parameters = {{"w", w}}};
  options.settings.mutable_optimizer()->mutable_sgd()->set_lr(0.25);
  const auto session = client::Client::Connect(argv[1])->Open("demo", options).value();
  const absl::Status stepped = session->StepInto(options.parameters, std::array{Output("w", w)});
  return stepped.ok() && w[1] == 0.75 ? 0 : 1;
}
"""


@pytest.mark.slow
def test_a_project_finds_the_installed_package_and_trains(server, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(snippets("docs/cpp-client.md", "cmake")[0])
    (tmp_path / "main.cc").write_text(MAIN)
    prefix, build = tmp_path / "moved", tmp_path / "build"
    for command in [
        ("cmake", "--install", BIN.parent, "--prefix", tmp_path / "installed"),
        ("mv", tmp_path / "installed", prefix),
        ("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"),
        ("cmake", "--build", build),
        (build / "worker", server.address),
        (prefix / "bin/gradserve-server", "--version"),
        (prefix / "bin/gradserve", "show", "demo", "--server", server.address),
    ]:
        result = run(*command, env={"PATH": "/usr/local/bin:/usr/bin:/bin"})
        assert result.returncode == 0, result.stdout + result.stderr
    assert {path.name for path in prefix.iterdir()} == {"bin", "include", "lib"}
