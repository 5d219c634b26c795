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

// It points into `name`.
std::string_view ToName(nb::handle name) {
  if (std::string_view text; nb::try_cast(name, text)) return text;
  Raise(absl::InvalidArgumentError(std::string("a tensor is named ") + nb::repr(name).c_str() +
                                   "; expected a str"));
}

template <typename Float>
View<Float>& AddView(nb::handle name, PyArrayObject* array, nb::list& owners,
                     ViewList<Float>& list) {
  owners.append(nb::handle(reinterpret_cast<PyObject*>(array)));
  return list.Add(ToName(name), {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))},
                  static_cast<float*>(PyArray_DATA(array)));
}

Input& AddInput(nb::handle name, nb::handle value, nb::list& owners, InputList& list) {
  nb::object array = nb::borrow(value);
  if (AsPlainArray(array) == nullptr) {
    array = nb::module_::import_("gradserve._arrays").attr("as_float32")(name, value);
  }
  return AddView(name, AsPlainArray(array), owners, list);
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
  return {new Tensors(tensors), [](void* copy) noexcept { delete static_cast<Tensors*>(copy); }};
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

std::vector<Rows> ToInputs(const nb::dict& arrays, nb::list& owners, InputList& inputs) {
  std::vector<Rows> rows;
  inputs.Clear();
  for (const auto& [name, value] : arrays) {
    if (PyArray_Check(value.ptr()) || !nb::hasattr(value, "_checked")) {
      AddInput(name, value, owners, inputs);
      continue;
    }
    const nb::object pair = value.attr("_checked")(name);
    owners.append(pair);
    rows.push_back(
        {std::string(ToName(name)), SpanOf<const uint64_t>(pair[0]), SpanOf<const float>(pair[1])});
  }
  return rows;
}

std::vector<Lookup> ToLookups(nb::handle lookups) {
  std::vector<Lookup> views;
  for (const nb::handle lookup : lookups) {
    views.push_back({std::string(ToName(lookup[0])), SpanOf<const uint64_t>(lookup[1]),
                     SpanOf<float>(lookup[2]), SpanOf<bool>(lookup[3])});
  }
  return views;
}

std::vector<v1::Table> ToTables(const std::vector<std::string>& texts) {
  std::vector<v1::Table> tables;
  for (const std::string& text : texts) ParseJson(text, tables.emplace_back());
  return tables;
}

void ToOutputs(const nb::dict& arrays, nb::list& owners, OutputList& outputs) {
  outputs.Clear();
  for (const auto& [name, value] : arrays) {
    PyArrayObject* array = AsPlainArray(value);
    if (array == nullptr || !PyArray_ISWRITEABLE(array)) {
      Raise(absl::InvalidArgumentError("output " + Quote(ToName(name)) +
                                       " cannot be filled in place; expected a writable, "
                                       "C-contiguous float32 NumPy array"));
    }
    AddView(name, array, owners, outputs);
  }
}

std::vector<Input> ToUploads(nb::handle uploads, nb::list& owners) {
  InputList inputs;
  for (const nb::handle upload : uploads) {
    Input& input = AddInput(upload.attr("name"), upload.attr("values"), owners, inputs);
    input.group = nb::cast<std::string>(upload.attr("group"));
    input.accumulator = nb::cast<std::string>(upload.attr("accumulator"));
    input.steps = nb::cast<std::optional<uint64_t>>(upload.attr("steps"));
    input.aliases = nb::cast<std::vector<std::string>>(upload.attr("aliases"));
  }
  return std::move(inputs).Release();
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
