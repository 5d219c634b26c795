// Gives Python the classes Session and Replica. _native.pyi has their types.
#pragma once

#include <nanobind/nanobind.h>

namespace gradserve::python {

void BindSession(nanobind::module_& module);

}  // namespace gradserve::python
