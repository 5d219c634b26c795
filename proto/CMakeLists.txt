set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB_RECURSE all_protos CONFIGURE_DEPENDS *.proto ../server/*.proto)

# Appends to `sources` what protoc makes of each NAME.proto. `kind` is cpp or grpc.
function(generate sources kind)
  set(suffix pb)
  if(kind STREQUAL grpc)
    set(suffix grpc.pb)
  endif()
  foreach(name ${ARGN})
    set(output ${generated}/${name}.${suffix})
    add_custom_command(
      OUTPUT ${output}.cc ${output}.h
      COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}
              --${kind}_out=${generated}
              --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${name}.proto
      DEPENDS ${all_protos})
    set_source_files_properties(${output}.cc PROPERTIES COMPILE_OPTIONS -w
                                SKIP_UNITY_BUILD_INCLUSION ON)
    list(APPEND ${sources} ${output}.cc)
  endforeach()
  set(${sources} ${${sources}} PARENT_SCOPE)
endfunction()

# The messages build apart from the service, so that the server's core needs no gRPC.
generate(messages cpp gradserve/v1/optimizer gradserve/v1/table gradserve/v1/session
         gradserve/v1/calls server/storage/format)
add_library(gradserve_messages STATIC ${messages}
            wire/credentials.cc wire/isa.cc wire/magnitude.cc wire/options.cc wire/packing.cc
            wire/posix.cc wire/rows.cc wire/shape.cc wire/shards.cc wire/status.cc wire/text.cc)
vectorize(wire/magnitude.cc wire/packing.cc)
target_include_directories(gradserve_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_features(gradserve_messages PUBLIC cxx_std_20)
target_link_libraries(gradserve_messages PUBLIC protobuf::libprotobuf absl::statusor absl::strings
                      absl::str_format absl::flat_hash_map absl::flat_hash_set PkgConfig::xxhash
                      Threads::Threads)

generate(service cpp gradserve/v1/service grpc/health/v1/health)
generate(service grpc grpc/health/v1/health)
add_library(gradserve_service STATIC ${service} wire/frame.cc wire/poller.cc)
target_link_libraries(gradserve_service PUBLIC gradserve_messages gradserve::grpc)

add_custom_target(generated_sources DEPENDS ${messages} ${service})
