#include "client/python/native/session_binding.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/cpp/client.h"
#include "client/cpp/transfer.h"
#include "client/python/native/convert.h"
#include "client/python/native/replica.h"
#include "client/python/native/shared_session.h"
#include "proto/wire/json.h"
#include "proto/wire/status.h"

namespace gradserve::python {
namespace {

using client::Session;
using Version = std::optional<uint64_t>;
using Number = std::optional<double>;

nb::dict Step(SharedSession& self, const nb::dict& arrays, const std::optional<nb::dict>& out,
              Number weight, Number loss, bool skip, nb::handle wanted) {
  nb::list owners;
  // Taken, since another thread's step may begin before this one ends.
  StepViews views = std::exchange(self.spare_views, {});
  const std::vector<Rows> rows = ToInputs(arrays, owners, views.inputs);
  const std::vector<Lookup> lookups = ToLookups(wanted);
  if (out) ToOutputs(*out, owners, views.outputs);
  const std::span gradients = views.inputs.views();
  const client::StepOptions options{
      .loss = loss, .weight = weight, .skip = skip, .rows = rows, .lookups = lookups};
  Tensors tensors;
  self.Run(
      [&](Session& session, const Interrupt& interrupt) {
        return out ? session.StepInto(gradients, views.outputs.views(), options, interrupt)
                   : Keep(session.Step(gradients, options, interrupt), tensors);
      },
      owners, /*steps=*/true);
  self.spare_views = std::move(views);
  return out ? *out : ToDict(tensors, arrays);
}

// None if the session is not past `if_newer_than`.
std::optional<nb::dict> Pull(SharedSession& self, std::vector<std::string> names,
                             const std::optional<nb::dict>& out, Version if_newer_than) {
  nb::list owners;
  OutputList outputs;
  if (out) ToOutputs(*out, owners, outputs);
  const client::PullOptions options{.names = std::move(names), .if_newer_than = if_newer_than};
  Tensors tensors;
  uint64_t version = 0;
  self.Run([&](Session& session, const Interrupt& interrupt) {
    absl::Status status = out ? session.PullInto(outputs.views(), options, interrupt)
                              : Keep(session.Pull(options, interrupt), tensors);
    version = session.version();
    return status;
  });
  if (if_newer_than && version <= *if_newer_than) return std::nullopt;
  return out ? *out : ToDict(tensors);
}

void LookUp(SharedSession& self, nb::handle wanted) {
  const std::vector<Lookup> lookups = ToLookups(wanted);
  self.Run([&](Session& session, const Interrupt& interrupt) {
    return session.LookupInto(lookups, interrupt);
  });
}

std::vector<int64_t> RowShape(SharedSession& self, const std::string& name) {
  Shape shape;
  self.Run([&](Session& session, const Interrupt& interrupt) {
    return Keep(session.RowShape(name, interrupt), shape);
  });
  return {shape.begin(), shape.end()};
}

// The table's description as JSON, and its records as floats.
nb::tuple PullTable(SharedSession& self, const std::string& name) {
  auto copy = std::make_shared<client::TableCopy>();
  self.Run([&](Session& session, const Interrupt& interrupt) {
    return Keep(session.PullTable(name, interrupt), *copy);
  });
  const Input records("", {std::ssize(copy->records)}, copy->records.data());
  return nb::make_tuple(Json(copy->table), ToDict(Tensors({&records, 1}, copy))[""]);
}

nb::list State(SharedSession& self, std::vector<std::string> names) {
  const client::PullOptions options{.names = std::move(names), .accumulators = true};
  Tensors tensors;
  self.Run([&](Session& session, const Interrupt& interrupt) {
    return Keep(session.Pull(options, interrupt), tensors);
  });
  return ToStateFields(tensors);
}

// Returns the session's version after the edit.
uint64_t Edit(SharedSession& self, const nb::dict& rules, nb::handle add,
              const std::vector<std::string>& tables, nb::handle load, Version step,
              Version if_version) {
  nb::list owners;
  client::Edit edit{ToSettings(rules), ToUploads(add, owners), ToUploads(load, owners), step,
                    if_version};
  edit.tables = ToTables(tables);
  v1::SessionInfo info;
  self.Run([&](Session& session,
               const Interrupt& interrupt) { return Keep(session.Apply(edit, interrupt), info); },
           owners);
  return info.version();
}

void Load(SharedSession& self, const nb::dict& arrays, Version if_version) {
  nb::list owners;
  InputList inputs;
  client::Edit edit{.if_version = if_version};
  edit.load_rows = ToInputs(arrays, owners, inputs);
  edit.load = std::move(inputs).Release();
  self.Run([&](Session& session,
               const Interrupt& interrupt) { return session.Apply(edit, interrupt).status(); },
           owners);
}

void SetOptions(SharedSession& self, const std::optional<std::string>& group,
                const std::vector<std::pair<std::string, double>>& options) {
  self.Run([&](Session& session, const Interrupt& interrupt) -> absl::Status {
    GS_ASSIGN_OR_RETURN(const v1::SessionInfo info, session.Describe(interrupt));
    GS_ASSIGN_OR_RETURN(v1::Settings change, client::ChangeOf(info.settings(), group, options));
    return session.Apply({.set = std::move(change)}, interrupt).status();
  });
}

std::string Info(SharedSession& self) {
  v1::SessionInfo info;
  self.Run([&](Session& session, const Interrupt& interrupt) {
    return Keep(session.Describe(interrupt), info);
  });
  return Json(info);
}

// These two return the positions that were filled.
std::vector<size_t> StepReplica(SharedSession& self, Replica& replica,
                                const std::vector<uintptr_t>& addresses, nb::handle owner,
                                const nb::dict& sparse, nb::handle wanted, const nb::dict& rules,
                                uint64_t version, Number weight, Number loss, bool skip) {
  nb::list owners;
  owners.append(owner);
  InputList no_dense;
  const std::vector<Rows> rows = ToInputs(sparse, owners, no_dense);
  const std::vector<Lookup> lookups = ToLookups(wanted);
  const std::span gradients = replica.Gradients(addresses);
  client::StepOptions options{.loss = loss,
                              .weight = weight,
                              .skip = skip,
                              .based_on = version,
                              .changed_since = version,
                              .rows = rows,
                              .lookups = lookups};
  options.observe = std::bind_front(&Replica::Observe, &replica);
  if (nb::len(rules) != 0) options.set = ToSettings(rules);
  std::vector<size_t> filled;
  self.Run(
      [&](Session& session, const Interrupt& interrupt) {
        absl::Status status = session.StepInto(gradients, replica.outputs(), options, interrupt);
        filled = session.filled();
        return status;
      },
      owners, /*steps=*/true);
  return filled;
}

std::vector<size_t> PullReplica(SharedSession& self, const Replica& replica) {
  std::vector<size_t> filled;
  self.Run([&](Session& session, const Interrupt& interrupt) {
    absl::Status status = session.PullInto(replica.outputs(), {}, interrupt);
    filled = session.filled();
    return status;
  });
  return filled;
}

void ExportTo(SharedSession& self, const std::string& path, bool state) {
  self.Run([&](Session& session, const Interrupt& interrupt) {
    return client::Export(session, path, {.state = state}, interrupt);
  });
}

void Close(SharedSession& self) {
  if (Forked()) return;
  self.Run([](Session& session, const Interrupt&) {
    session.Close();
    return absl::OkStatus();
  });
}

}  // namespace

void BindSession(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Replica>(module, "Replica")
      .def(nb::init<>())
      .def("append", &Replica::Append)
      .def("remember", &Replica::Remember, unlocked)
      .def("edited", &Replica::Edited, unlocked)
      .def_prop_rw("fingerprints", &Replica::fingerprints, &Replica::set_fingerprints);
  nb::class_<SharedSession>(module, "Session")
      .def("step", Step, any, any, any, any, any, any)
      .def("lookup", LookUp)
      .def("row_shape", RowShape)
      .def("table", PullTable)

      .def("load", Load, any, any)
      .def("pull", Pull, any, any, any)
      .def("state", State)
      .def("edit", Edit, any, any, any, any, any, any)
      .def("set", SetOptions, any, any)
      .def("describe", Info)
      .def("step_replica", StepReplica, any, any, any, any, any, any, any, any, any, any)
      .def("pull_replica", PullReplica)
      .def("export", ExportTo)
      .def("close", Close)
      .def("abandon", [](SharedSession& self) { self.abandoned = true; })
      .def_prop_ro("created", [](SharedSession& self) { return self.opened().created(); })
      .def_prop_ro("version", [](SharedSession& self) { return self.version.load(); })
      .def_prop_ro("global_step", [](SharedSession& self) { return self.step.load(); })
      .def_prop_ro("worker", [](SharedSession& self) { return self.opened().worker(); })
      .def_prop_ro("setbacks", [](SharedSession& self) { return self.setbacks.load(); })
      .def_prop_ro("dropped",
                   [](SharedSession& self) {
                     return self.outcome == v1::OUTCOME_DROPPED ||
                            self.outcome == v1::OUTCOME_PARTLY_APPLIED;
                   })
      .def_prop_ro("partly_applied",
                   [](SharedSession& self) { return self.outcome == v1::OUTCOME_PARTLY_APPLIED; })
      .def_prop_ro("diverged", [](SharedSession& self) { return self.diverged.load(); });
}

}  // namespace gradserve::python
