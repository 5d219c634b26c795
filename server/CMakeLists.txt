# An object library, because nothing refers to a rule's file: it registers itself.
file(GLOB kernels CONFIGURE_DEPENDS optim/rules/*.cc optim/initial_row.cc optim/reduce.cc
     optim/row_batch.cc state/summed_rows.cc)
file(GLOB core CONFIGURE_DEPENDS optim/*.cc state/*.cc storage/*.cc session/*.cc)
add_library(gradserve_core OBJECT ${kernels} ${core})
target_link_libraries(gradserve_core PUBLIC gradserve_messages spdlog::spdlog)
vectorize(${kernels})
target_compile_options(gradserve_core PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

foreach(kind html js css)
  file(READ monitor/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS monitor/page.${kind})
endforeach()
configure_file(monitor/page_files.h.in ../generated/server/monitor/page_files.h @ONLY)

file(GLOB program CONFIGURE_DEPENDS *.cc monitor/*.cc rpc/*.cc)
# Reflection needs the service's descriptor, which no code refers to, so link all of its objects.
add_executable(gradserve-server ${program} $<TARGET_OBJECTS:gradserve_service>)
target_compile_definitions(gradserve-server PRIVATE GRADSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gradserve-server PRIVATE gradserve_core ${grpc_reflection}
                      gradserve_service CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::Crypto
                      PkgConfig::http)
