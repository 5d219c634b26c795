// gradserve._native: the C++ client, for the Python package alone.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "absl/strings/str_split.h"
#include "client/cpp/client.h"
#include "client/cpp/transfer.h"
#include "client/python/native/convert.h"
#include "client/python/native/session_binding.h"
#include "client/python/native/shared_session.h"
#include "proto/wire/address.h"
#include "proto/wire/json.h"

namespace gradserve::python {
namespace {

using client::Client;

Client Connect(const std::string& address, double connect_timeout, double reconnect_timeout,
               const std::optional<std::string>& credentials) {
  for (const auto each : absl::StrSplit(address, ',')) {
    if (const auto parsed = ParseAddress(std::string(each)); parsed.ok())
      GuardAgainstFork(parsed->port);
  }
  std::optional<Client> client;
  Wait([&](const Interrupt& interrupt) {
    const ClientOptions options{Seconds(connect_timeout), Seconds(reconnect_timeout), credentials};
    return Keep(Client::Connect(address, options, interrupt), client);
  });
  return *client;
}

std::unique_ptr<SharedSession> Open(const Client& self, const std::string& name,
                                    const nb::dict& rules, const std::string& settings,
                                    nb::handle parameters, int if_exists, bool reader,
                                    nb::handle load, uint64_t step,
                                    std::vector<std::string> scheduled,
                                    const std::vector<std::string>& tables, int wire) {
  nb::list owners;
  client::OpenOptions options{ToSettings(rules, settings),
                              ToUploads(parameters, owners),
                              static_cast<v1::IfExists>(if_exists),
                              reader ? v1::ROLE_READER : v1::ROLE_WORKER,
                              ToUploads(load, owners),
                              step,
                              std::move(scheduled)};
  options.tables = ToTables(tables);
  options.wire = static_cast<v1::Encoding>(wire);
  std::unique_ptr<client::Session> session;
  Wait(
      [&](const Interrupt& interrupt) {
        return Keep(self.Open(name, options, interrupt), session);
      },
      owners);
  return std::make_unique<SharedSession>(std::move(session));
}

std::vector<std::string> List(const Client& self) {
  v1::ListResponse listing;
  Wait([&](const Interrupt& interrupt) {
    return Keep(self.List(/*watch=*/false, interrupt), listing);
  });
  std::vector<std::string> texts;
  texts.reserve(listing.sessions_size());
  for (const v1::SessionInfo& info : listing.sessions()) texts.push_back(Json(info));
  return texts;
}

std::string Describe(const Client& self, const std::string& name) {
  v1::SessionInfo info;
  Wait([&](const Interrupt& interrupt) { return Keep(self.Describe(name, interrupt), info); });
  return Json(info);
}

void Set(const Client& self, const std::string& name, const std::string& settings) {
  const client::Edit edit{ToSettings(nb::dict(), settings)};
  Wait([&](const Interrupt& interrupt) { return self.Apply(name, edit, interrupt).status(); });
}

uint64_t Checkpoint(const Client& self, const std::string& name, const std::string& tag) {
  uint64_t step = 0;
  Wait([&](const Interrupt& interrupt) {
    return Keep(self.Checkpoint(name, tag, interrupt), step);
  });
  return step;
}

void DeleteTag(const Client& self, const std::string& name, const std::string& tag) {
  Wait([&](const Interrupt& interrupt) { return self.DeleteTag(name, tag, interrupt); });
}

void Restore(const Client& self, const std::string& name, const std::string& tag) {
  Wait([&](const Interrupt& interrupt) { return self.Restore(name, tag, interrupt).status(); });
}

void Import(const Client& self, const std::string& name, const std::string& path,
            const nb::dict& rules, const std::string& settings, bool overwrite) {
  const client::ImportOptions options{ToSettings(rules, settings), overwrite};
  Wait([&](const Interrupt& interrupt) {
    return client::Import(self, name, path, options, interrupt);
  });
}

void Remove(const Client& self, const std::string& name) {
  Wait([&](const Interrupt& interrupt) { return self.Remove(name, interrupt); });
}

}  // namespace
}  // namespace gradserve::python

NB_MODULE(_native, module) {
  using namespace gradserve::python;
  ImportNumpy();
  nb::set_leak_warnings(false);  // A session may well live until the interpreter ends.
  BindSession(module);
  nb::class_<Client>(module, "Client")
      .def("open", Open)
      .def("list", List)
      .def("describe", Describe)
      .def("set", Set)
      .def("checkpoint", Checkpoint)
      .def("delete_tag", DeleteTag)
      .def("restore", Restore)
      .def("import_file", Import)
      .def("remove", Remove);
  module.def("connect", Connect, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}
