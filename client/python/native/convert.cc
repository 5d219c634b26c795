#include "client/python/native/convert.h"

#include <google/protobuf/util/json_util.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include "client/python/native/waiting.h"
#include "proto/wire/options.h"
#include "proto/wire/text.h"

namespace gradserve::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

// Null unless `value` is a float32 array in C order.
PyArrayObject* AsPlainArray(nb::handle value) {
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  return PyArray_Check(value.ptr()) && PyArray_TYPE(array) == NPY_FLOAT32 &&
                 PyArray_ISCARRAY_RO(array)
             ? array
             : nullptr;
}

std::string ToName(nb::handle name) {
  if (std::string_view text; nb::try_cast(name, text)) return std::string(text);
  Raise(absl::InvalidArgumentError(std::string("a tensor is named ") + nb::repr(name).c_str() +
                                   "; expected a str"));
}

Output ViewOf(nb::handle name, PyArrayObject* array, nb::list& owners) {
  owners.append(nb::handle(reinterpret_cast<PyObject*>(array)));
  return {ToName(name), Shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)),
          static_cast<float*>(PyArray_DATA(array))};
}

Input ToInput(nb::handle name, nb::handle value, nb::list& owners) {
  nb::object array = nb::borrow(value);
  if (AsPlainArray(array) == nullptr) {
    array = nb::module_::import_("gradserve._arrays").attr("as_float32")(name, value);
  }
  Output view = ViewOf(name, AsPlainArray(array), owners);
  return {std::move(view.name), std::move(view.shape), view.data};
}

// Of an array that the package has made C-ordered and of this type.
template <typename T>
std::span<T> SpanOf(const nb::object& value) {
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  return {static_cast<T*>(PyArray_DATA(array)), static_cast<size_t>(PyArray_SIZE(array))};
}

void ParseJson(const std::string& text, google::protobuf::Message& message) {
  const auto parsed = google::protobuf::util::JsonStringToMessage(text, &message);
  if (!parsed.ok()) Raise(absl::InvalidArgumentError(std::string(parsed.message())));
}

nb::capsule OwnerOf(const Tensors& tensors) {
  return {new std::shared_ptr<float>(tensors.memory()),
          [](void* memory) noexcept { delete static_cast<std::shared_ptr<float>*>(memory); }};
}

nb::object ToArray(const Input& view, const nb::capsule& owner) {
  nb::object array =
      nb::steal(PyArray_SimpleNewFromData(static_cast<int>(view.shape.size()), view.shape.data(),
                                          NPY_FLOAT32, const_cast<float*>(view.data)));
  if (!array.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                                 owner.inc_ref().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace

void ImportNumpy() {
  if (_import_array() < 0) throw nb::python_error();
}

std::vector<Input> ToInputs(const nb::dict& arrays, nb::list& owners, std::vector<Rows>& rows) {
  std::vector<Input> inputs;
  inputs.reserve(arrays.size());
  for (const auto& [name, value] : arrays) {
    if (PyArray_Check(value.ptr()) || !nb::hasattr(value, "_checked")) {
      inputs.push_back(ToInput(name, value, owners));
      continue;
    }
    const nb::object pair = value.attr("_checked")(name);
    owners.append(pair);
    rows.push_back({ToName(name), SpanOf<const uint64_t>(pair[0]), SpanOf<const float>(pair[1])});
  }
  return inputs;
}

std::vector<Lookup> ToLookups(nb::handle lookups) {
  std::vector<Lookup> views;
  for (const nb::handle lookup : lookups) {
    views.push_back({ToName(lookup[0]), SpanOf<const uint64_t>(lookup[1]), SpanOf<float>(lookup[2]),
                     SpanOf<bool>(lookup[3])});
  }
  return views;
}

std::vector<v1::Table> ToTables(const std::vector<std::string>& texts) {
  std::vector<v1::Table> tables;
  for (const std::string& text : texts) ParseJson(text, tables.emplace_back());
  return tables;
}

std::vector<Output> ToOutputs(const nb::dict& arrays, nb::list& owners) {
  std::vector<Output> outputs;
  outputs.reserve(arrays.size());
  for (const auto& [name, value] : arrays) {
    PyArrayObject* array = AsPlainArray(value);
    if (array == nullptr || !PyArray_ISWRITEABLE(array)) {
      Raise(absl::InvalidArgumentError("output " + Quote(ToName(name)) +
                                       " cannot be filled in place; expected a writable, "
                                       "C-contiguous float32 NumPy array"));
    }
    outputs.push_back(ViewOf(name, array, owners));
  }
  return outputs;
}

std::vector<Input> ToUploads(nb::handle uploads, nb::list& owners) {
  std::vector<Input> inputs;
  for (const nb::handle upload : uploads) {
    Input& input = inputs.emplace_back(ToInput(upload.attr("name"), upload.attr("values"), owners));
    input.group = nb::cast<std::string>(upload.attr("group"));
    input.accumulator = nb::cast<std::string>(upload.attr("accumulator"));
    input.steps = nb::cast<std::optional<uint64_t>>(upload.attr("steps"));
    input.aliases = nb::cast<std::vector<std::string>>(upload.attr("aliases"));
  }
  return inputs;
}

nb::dict ToDict(const Tensors& tensors, const nb::dict& like) {
  const nb::capsule owner = OwnerOf(tensors);
  nb::dict arrays;
  Py_ssize_t next = 0;
  for (const Input& view : tensors.views()) {
    PyObject* key = nullptr;
    std::string_view text;
    const bool same = PyDict_Next(like.ptr(), &next, &key, nullptr) != 0 &&
                      PyUnicode_CheckExact(key) && nb::try_cast(nb::handle(key), text) &&
                      text == view.name;
    arrays[same ? nb::borrow(key) : nb::str(view.name.data(), view.name.size())] =
        ToArray(view, owner);
  }
  return arrays;
}

nb::list ToStateFields(const Tensors& tensors) {
  const nb::capsule owner = OwnerOf(tensors);
  nb::list fields;
  for (const Input& view : tensors.views()) {
    fields.append(nb::make_tuple(view.name, ToArray(view, owner), view.accumulator, view.steps));
  }
  return fields;
}

v1::Settings ToSettings(const nb::dict& rules, const std::string& rest) {
  v1::Settings settings;
  if (!rest.empty()) ParseJson(rest, settings);
  for (const auto& [group, rule] : rules) {
    v1::Optimizer& optimizer = MutableGroup(settings, nb::cast<std::string>(group));
    optimizer = ValueOrRaise(OptimizerNamed(nb::cast<std::string>(rule[0])));
    for (const auto& [name, value] : nb::cast<nb::dict>(rule[1])) {
      const absl::Status set =
          SetOption(optimizer, nb::cast<std::string>(name), nb::cast<double>(value));
      if (!set.ok()) Raise(absl::InvalidArgumentError(set.message()));
    }
  }
  return settings;
}

}  // namespace gradserve::python
