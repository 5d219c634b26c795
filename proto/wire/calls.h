// What both ends need to know of a request, whichever call it makes.
#pragma once

#include <vector>

#include "gradserve/v1/calls.pb.h"

namespace gradserve {

inline bool MayCreate(const v1::OpenRequest& open) {
  return open.has_settings() && !open.join_only();
}

// Those that it lists by name, in the order of their data.
inline std::vector<const v1::Tensor*> TensorsOf(const v1::ExchangeRequest& request) {
  std::vector<const v1::Tensor*> tensors;
  for (const auto* listed :
       {&request.open().tensors(), &request.open().load(), &request.step().gradients(),
        &request.edit().add(), &request.edit().load()}) {
    for (const v1::Tensor& tensor : *listed) tensors.push_back(&tensor);
  }
  return tensors;
}

// These two are for a Step or a Pull.
inline const v1::Selection& SelectionOf(const v1::ExchangeRequest& request) {
  return request.has_step() ? request.step().reply() : request.pull().reply();
}

inline v1::Selection& MutableSelection(v1::ExchangeRequest& request) {
  return *(request.has_step() ? request.mutable_step()->mutable_reply()
                              : request.mutable_pull()->mutable_reply());
}

}  // namespace gradserve
