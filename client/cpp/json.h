#pragma once

#include <google/protobuf/util/json_util.h>

#include <string>

namespace gradserve {

// Protobuf's JSON, with every field, under its name in the .proto files.
inline std::string Json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  std::string json;
  return google::protobuf::util::MessageToJsonString(message, &json, options).ok() ? json
                                                                                   : "null\n";
}

}  // namespace gradserve
