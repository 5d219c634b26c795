# What the client library links. It is installed with the library, for find_package(gradserve).
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)  # Debian's has no package file.
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_package(OpenSSL 3 REQUIRED)
find_package(ZLIB REQUIRED)

if(TARGET gradserve::grpc)
  return()
endif()
add_library(gradserve::grpc INTERFACE IMPORTED)
get_target_property(grpc_location gRPC::grpc++ LOCATION)
get_filename_component(grpc_directory ${grpc_location} DIRECTORY)
if(NOT EXISTS ${grpc_directory}/libgrpc++.a)
  target_link_libraries(gradserve::grpc INTERFACE gRPC::grpc++)
  set(grpc_reflection gRPC::grpc++_reflection)
  return()
endif()

# gRPC is linked statically where it can be. A Python module on the shared library crashes beside
# grpcio, which carries another gRPC. Debian's static Protobuf, Abseil and RE2 cannot go into a module.
pkg_check_modules(grpc_needs REQUIRED IMPORTED_TARGET re2 libcares)
foreach(name grpc++ grpc upb address_sorting gpr)
  target_link_libraries(gradserve::grpc INTERFACE ${grpc_directory}/lib${name}.a)
endforeach()
target_link_libraries(gradserve::grpc INTERFACE
  PkgConfig::grpc_needs OpenSSL::SSL ZLIB::ZLIB protobuf::libprotobuf absl::statusor absl::cord
  absl::flat_hash_map absl::random_random absl::synchronization absl::time absl::variant)
set(grpc_reflection ${grpc_directory}/libgrpc++_reflection.a)
