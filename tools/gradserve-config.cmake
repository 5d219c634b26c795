enable_language(C)  # Threads and gRPC look for their libraries with it.
include(${CMAKE_CURRENT_LIST_DIR}/client_dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/gradserve-targets.cmake)
