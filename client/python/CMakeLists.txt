find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE gradserve_client Python::NumPy)
# Only the module's entry point is visible, so that our gRPC never meets grpcio's.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL
                    LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)

set(only_for_python COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native LIBRARY DESTINATION gradserve ${only_for_python})
install(TARGETS gradserve gradserve-server RUNTIME DESTINATION gradserve/bin ${only_for_python})
install(DIRECTORY gradserve ${PROJECT_SOURCE_DIR}/proto/gradserve DESTINATION . ${only_for_python}
        PATTERN __pycache__ EXCLUDE)
