# shellcheck shell=bash
# What ./run and .ci/run share. Source it from the root of the checkout.

# Python's build would call the same compiler g++, and set a locale, and so miss the cache.
export CXX=${CXX:-c++} CCACHE_SLOPPINESS=locale

install_packages() {
  local package missing=() sudo=()
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here, so these are taken to be installed: $*" >&2
    return
  fi
  for package in "$@"; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# configure NAME [CMAKE_OPTION...]
configure() {
  local packages
  mapfile -t packages <tools/packages.txt
  install_packages "${packages[@]}" ccache libgtest-dev libgmock-dev iproute2 openssl \
    dataset-fashion-mnist
  cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    "${@:2}" 2>&1 | { grep -v '^-- ' || true; }
}

# build NAME [CMAKE_OPTION...] [-- TARGET...]
build() {
  local name=$1 options=()
  shift
  while (($#)) && [[ $1 != -- ]]; do
    options+=("$1")
    shift
  done
  configure "$name" "${options[@]}"
  CCACHE_BASEDIR=$PWD ninja -C "build/$name" -j "$(nproc)" -k 0 "${@:2}"
}

run_ctest() {
  ctest --test-dir "build/$1" --parallel 2 --output-on-failure --no-tests=error |
    grep -vE '^ *Start|Passed'
}

# Puts an environment with the tests' packages first on PATH: that of $PYTHON, or else our own.
use_python() {
  if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$PWD/build/env/bin/python
    if [[ -x $PYTHON ]]; then
      :
    elif command -v micromamba >/dev/null; then
      micromamba create -q -y -p "$PWD/build/env" -c conda-forge python=3.12 pip buf grpcurl \
        pytorch-cpu
    else
      install_packages python3-venv python3-dev
      /usr/bin/python3 -m venv build/env
    fi
  fi
  PYTHON=$(command -v "$PYTHON")
  PATH=$(dirname "$PYTHON"):$PATH
  "$PYTHON" -m pip install -q --disable-pip-version-check --root-user-action=ignore \
    -r tests/requirements.txt
}

# Builds everything, and puts the Python package on PYTHONPATH.
build_with_python() {
  use_python
  build release -DGRADSERVE_PYTHON=ON -DPython_EXECUTABLE="$PYTHON"
  rm -rf build/release/python
  cmake --install build/release --prefix build/release/python --component python >/dev/null
  export PYTHONPATH=$PWD/build/release/python
}

# build_with_clang NAME [CMAKE_OPTION...] [-- TARGET...]
# Unity builds parse the heavy headers once for each target, which keeps these builds short.
build_with_clang() {
  install_packages clang libclang-rt-dev
  build "$1" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_UNITY_BUILD=ON \
    -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 "${@:2}"
}

build_sanitized() { build_with_clang asan -DGRADSERVE_SANITIZE=address,undefined,fuzzer-no-link; }

# run_fuzzers SECONDS. What they have found so far, and any crash, is kept in build/fuzz.
run_fuzzers() {
  mkdir -p build/fuzz/{push,log,checkpoint,data_file}
  python3 tests/fuzz/seed.py build/fuzz/data_file
  # shellcheck disable=SC2016
  printf '%s\n' push log checkpoint data_file | xargs -P "$(nproc)" -I {} bash -c '
    build/asan/bin/{}_fuzzer build/fuzz/{} -max_total_time="$0" -max_len=1024 \
      -len_control=0 -entropic=0 -detect_leaks=0 -timeout=30 \
      -artifact_prefix=build/fuzz/{}- 2>build/fuzz/{}.log ||
      { tail -n 60 build/fuzz/{}.log; exit 1; }
    echo "{}: $(tail -n 1 build/fuzz/{}.log)"' "$1"
}

# With conda-forge's compiler and libraries, and none of the system's.
build_with_conda() {
  local env=$PWD/build/conda-env
  [[ -d $env ]] || micromamba create -q -y -p "$env" -c conda-forge cxx-compiler c-compiler cmake \
    ninja pkg-config libgrpc libprotobuf spdlog eigen cli11 nlohmann_json fast_float xxhash \
    libutf8proc libmicrohttpd gnutls prometheus-cpp gtest gmock zlib openssl
  micromamba run -p "$env" cmake -S . -B build/conda -G Ninja -DCMAKE_PREFIX_PATH="$env" \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16
  micromamba run -p "$env" ninja -C build/conda -j "$(nproc)" -k 0
}

# The benchmarks' peers get their own environment, since they pin other versions than the tests.
install_peers() {
  [[ -x build/peers/bin/python ]] || "$PYTHON" -m venv build/peers
  # Ray's actor uses the tests' PyTorch. This path comes after the peers' own.
  local site='import site; print(site.getsitepackages()[0])'
  "$PYTHON" -c "$site" >"$(build/peers/bin/python -c "$site")/tests.pth"
  build/peers/bin/python -m pip install -q --disable-pip-version-check -r tests/bench/peers.txt
}

# run_benchmark NAME. The peers listen on every interface, so they get a network of their own.
run_benchmark() {
  case $1 in
    dense | sparse | trainer) install_peers ;;
  esac
  if [[ -f tests/bench/$1_bench.py ]]; then
    with_loopback_alone "$PYTHON" "tests/bench/$1_bench.py"
  else
    "build/release/bin/$1_bench"
  fi
}

with_loopback_alone() {
  unshare --map-root-user --net bash -c 'ip link set lo up && exec "$@"' - "$@"
}

# Makes dist/*.whl, which carries the libraries that it needs. Call use_python first.
build_wheel() {
  local plain
  plain=$(mktemp -d)
  configure release
  CCACHE_BASEDIR=$PWD CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    "$PYTHON" -m pip wheel -q --no-deps --no-build-isolation --wheel-dir "$plain" .
  "$PYTHON" -m auditwheel repair --strip --wheel-dir "${1:-dist}" "$plain"/*.whl 2>&1 | tail -n 1
  rm -r "$plain"
}
