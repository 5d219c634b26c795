# An active conda environment is on PATH, and may hold a Protobuf that the system's gRPC cannot use.
# To build against one, name it in CMAKE_PREFIX_PATH.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

include(${CMAKE_CURRENT_LIST_DIR}/client_dependencies.cmake)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(FastFloat CONFIG REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(http REQUIRED IMPORTED_TARGET libmicrohttpd gnutls prometheus-cpp-core)

unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)
