// Between Python's values and the client's. _native.pyi gives the Python types.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "client/cpp/view_list.h"
#include "gradserve/v1/session.pb.h"

namespace gradserve::python {

namespace nb = nanobind;

void ImportNumpy();

// Lists a dict's arrays in `inputs`, and returns those of its values that are gradserve.Rows. What
// is not a C-ordered float32 array is converted. All that the views point into joins `owners`.
std::vector<Rows> ToInputs(const nb::dict& arrays, nb::list& owners, InputList& inputs);
// From a list of tables.Lookup.
std::vector<Lookup> ToLookups(nb::handle lookups);
// From the JSON of the protocol's messages.
std::vector<v1::Table> ToTables(const std::vector<std::string>& texts);
// Refuses what cannot be filled in place.
void ToOutputs(const nb::dict& arrays, nb::list& owners, OutputList& outputs);
// As ToInputs, from a list of _arrays.Upload.
std::vector<Input> ToUploads(nb::handle uploads, nb::list& owners);

// The arrays share the memory of `tensors`. Reuses the keys of `like` where they are in the same
// order.
nb::dict ToDict(const Tensors& tensors, const nb::dict& like = {});
nb::list ToStateFields(const Tensors& tensors);

// `rules` maps each group to its rule's name and options. `rest` is the other settings, as JSON.
v1::Settings ToSettings(const nb::dict& rules, const std::string& rest = "");

}  // namespace gradserve::python
