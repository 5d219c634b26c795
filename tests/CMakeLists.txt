find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

function(add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 suite "" "" "GLOB;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${suite_GLOB})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${suite_LIBRARIES} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300)
endfunction()

add_suite(core_test GLOB server/*.cc support/fake_disk.cc LIBRARIES gradserve_core)
target_compile_definitions(core_test PRIVATE
                           GRADSERVE_SCHEDULES=$<IF:$<BOOL:${GRADSERVE_SANITIZE}>,500,10000>)
if(GRADSERVE_SANITIZE STREQUAL thread)
  return()  # The packaged gRPC is not instrumented.
endif()

add_library(test_process STATIC support/process.cc)
target_compile_definitions(test_process PRIVATE GRADSERVE_SERVER="$<TARGET_FILE:gradserve-server>")
add_suite(client_test GLOB client/cpp/*.cc proto/*.cc LIBRARIES gradserve_client test_process)
add_dependencies(client_test gradserve-server)
if(GRADSERVE_SANITIZE)
  return()
endif()

add_suite(large_test GLOB end_to_end/*.cc LIBRARIES gradserve_client test_process)
foreach(name step durability workers)
  add_executable(${name}_bench bench/${name}_bench.cc)
  target_link_libraries(${name}_bench PRIVATE gradserve_client test_process)
endforeach()
target_sources(step_bench PRIVATE bench/echo.cc)
add_executable(step_timer bench/step_timer.cc)
target_link_libraries(step_timer PRIVATE gradserve_client)
add_executable(kernel_bench bench/kernel_bench.cc)
target_compile_options(kernel_bench PRIVATE -O3)
target_link_libraries(kernel_bench PRIVATE gradserve_core)
