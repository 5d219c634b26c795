cmake_minimum_required(VERSION 3.22)
project(gradserve VERSION 0.1.0 LANGUAGES C CXX)

option(GRADSERVE_TESTS "Build the tests, examples and benchmarks" ON)
option(GRADSERVE_PYTHON "Build the Python package" OFF)
option(GRADSERVE_WERROR "Treat warnings as errors" "$ENV{CI}")
set(GRADSERVE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include(tools/dependencies.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>
                    $<$<BOOL:${GRADSERVE_WERROR}>:-Werror>)
# The same bits on every processor: no fused multiply-add.
add_compile_options(-ffp-contract=off)
if(GRADSERVE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  add_compile_options(-fsanitize=${GRADSERVE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${GRADSERVE_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

# For the sources whose loops are the hot ones.
function(vectorize)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  if(NOT GRADSERVE_SANITIZE)
    # None of these changes a result. They let the compiler vectorize roots and comparisons.
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS
                                "-O3;-fno-math-errno;-fno-trapping-math")
  endif()
endfunction()

add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
include(tools/install.cmake)
if(GRADSERVE_PYTHON)
  add_subdirectory(client/python)
endif()
if(GRADSERVE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
