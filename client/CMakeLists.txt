file(GLOB_RECURSE library CONFIGURE_DEPENDS cpp/*.cc)
add_library(gradserve_client STATIC ${library})
vectorize(cpp/shards/check.cc)
target_link_libraries(gradserve_client PUBLIC gradserve_service Eigen3::Eigen
                      PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

file(GLOB_RECURSE commands CONFIGURE_DEPENDS cli/*.cc)
list(FILTER commands EXCLUDE REGEX "/main.cc$")
add_library(gradserve_commands STATIC ${commands})
target_link_libraries(gradserve_commands PUBLIC gradserve_client ZLIB::ZLIB
                      PRIVATE FastFloat::fast_float nlohmann_json::nlohmann_json PkgConfig::utf8proc)
add_executable(gradserve cli/main.cc)
target_compile_definitions(gradserve PRIVATE GRADSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gradserve PRIVATE gradserve_commands CLI11::CLI11)

add_executable(fashion_mlp examples/fashion_mlp.cc)
target_link_libraries(fashion_mlp PRIVATE gradserve_client ZLIB::ZLIB)
set_target_properties(fashion_mlp PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${GRADSERVE_TESTS}>>)

