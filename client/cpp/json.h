#pragma once

#include <google/protobuf/util/json_util.h>

#include <string>

namespace gradserve {

// Protobuf's JSON, with the field names of the .proto files. The pretty form has every field.
inline std::string Json(const google::protobuf::Message& message, bool pretty = true) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = pretty;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = pretty;
  std::string json;
  return google::protobuf::util::MessageToJsonString(message, &json, options).ok() ? json
                                                                                   : "null\n";
}

}  // namespace gradserve
