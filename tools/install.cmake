# cmake --install: both programs, and the client library as find_package(gradserve).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/gradserve)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/gradserve)

install(TARGETS gradserve gradserve-server COMPONENT programs)
foreach(name client service messages)
  set_target_properties(gradserve_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(TARGETS gradserve_client gradserve_service gradserve_messages EXPORT gradserve-targets
        INCLUDES DESTINATION ${headers})
install(DIRECTORY client/cpp DESTINATION ${headers}/client FILES_MATCHING PATTERN *.h)
install(DIRECTORY proto/wire DESTINATION ${headers}/proto FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/gradserve proto/gradserve DESTINATION ${headers}
        FILES_MATCHING PATTERN *.h PATTERN *.proto)

install(EXPORT gradserve-targets NAMESPACE gradserve:: DESTINATION ${package})
write_basic_package_version_file(gradserve-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES tools/client_dependencies.cmake tools/gradserve-config.cmake
        ${PROJECT_BINARY_DIR}/gradserve-config-version.cmake DESTINATION ${package})
