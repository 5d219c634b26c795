file(GLOB library CONFIGURE_DEPENDS cpp/*.cc)
add_library(gradserve_client STATIC ${library})
target_link_libraries(gradserve_client PUBLIC gradserve_service Eigen3::Eigen
                      PRIVATE nlohmann_json::nlohmann_json)

file(GLOB_RECURSE cli CONFIGURE_DEPENDS cli/*.cc)
add_executable(gradserve ${cli})
target_compile_definitions(gradserve PRIVATE GRADSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gradserve PRIVATE gradserve_client CLI11::CLI11 FastFloat::fast_float
                      nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::xxhash ZLIB::ZLIB)

if(GRADSERVE_TESTS)
  add_executable(fashion_mlp examples/fashion_mlp.cc)
  target_link_libraries(fashion_mlp PRIVATE gradserve_client ZLIB::ZLIB)
endif()
