"""cmake --install, and a project outside the tree that uses what it installed."""

import pytest
from support.processes import BIN, run, snippets

# Around the snippet in the docs.
BEFORE = """
#include "client/cpp/client.h"
#include "proto/wire/status.h"

bool training = true;
void ComputeGradient(const gradserve::Matrix& w, gradserve::Matrix& gradient) {
  gradient.setOnes();
  training = w(0, 0) > -0.01;
}

absl::Status Train() {
"""
AFTER = "return absl::OkStatus(); } int main() { return Train().ok() ? 0 : 1; }"


@pytest.mark.slow
def test_a_project_finds_the_installed_package_and_trains(server, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(snippets("docs/cpp-client.md", "cmake")[0])
    snippet = snippets("docs/cpp-client.md", "cpp")[0].replace("127.0.0.1:7470", server.address)
    (tmp_path / "main.cc").write_text(BEFORE + snippet + AFTER)
    prefix, build = tmp_path / "moved", tmp_path / "build"
    for command in [
        ("cmake", "--install", BIN.parent, "--prefix", tmp_path / "installed"),
        ("mv", tmp_path / "installed", prefix),
        ("cmake", "-GNinja", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"),
        ("cmake", "--build", build),
        (build / "worker",),
        (prefix / "bin/gradserve-server", "--version"),
        (prefix / "bin/gradserve", "show", "demo", "--server", server.address),
    ]:
        result = run(*command, env={"PATH": "/usr/local/bin:/usr/bin:/bin"})
        assert result.returncode == 0, result.stdout + result.stderr
    assert {path.name for path in prefix.iterdir()} == {"bin", "include", "lib"}
