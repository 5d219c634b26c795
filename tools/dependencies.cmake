# An active conda environment is on PATH, and may hold a Protobuf that the system's gRPC cannot use.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(Eigen3 3.4 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(FastFloat CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# gRPC is linked statically. A Python module on the shared library crashes beside grpcio, which
# carries another gRPC. Debian's static Protobuf, Abseil and RE2 cannot go into a module.
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(grpc_needs REQUIRED IMPORTED_TARGET re2 libcares)
add_library(gradserve_grpc INTERFACE)
foreach(name grpc++ grpc upb address_sorting gpr)
  find_library(static_${name} lib${name}.a REQUIRED)
  target_link_libraries(gradserve_grpc INTERFACE ${static_${name}})
endforeach()
target_link_libraries(gradserve_grpc INTERFACE
  PkgConfig::grpc_needs OpenSSL::SSL ZLIB::ZLIB protobuf::libprotobuf absl::statusor absl::cord
  absl::flat_hash_map absl::random_random absl::synchronization absl::time absl::variant)
find_library(grpc_reflection libgrpc++_reflection.a REQUIRED)

unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)
