// Messages as JSON.
#pragma once

#include <google/protobuf/stubs/common.h>
#include <google/protobuf/util/json_util.h>

#include <string>

namespace gradserve {

// Protobuf's JSON, with the field names of the .proto files. The pretty form has every field.
inline std::string Json(const google::protobuf::Message& message, bool pretty = true) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = pretty;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = pretty;
#else
  options.always_print_primitive_fields = pretty;
#endif
  std::string json;
  return google::protobuf::util::MessageToJsonString(message, &json, options).ok() ? json
                                                                                   : "null\n";
}

}  // namespace gradserve
