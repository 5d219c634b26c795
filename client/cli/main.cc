// gradserve: reads its command line, connects, and runs one subcommand.
#include <CLI/CLI.hpp>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/trainer/flags.h"
#include "proto/wire/environment.h"
#include "proto/wire/transport.h"

namespace gradserve::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  gradserve create demo --tensor w=784x10 --tensor b=10 --optimizer adam lr=0.001
  gradserve set demo lr=0.0005
  gradserve watch demo
  gradserve checkpoint demo before-the-change
  gradserve export demo demo.safetensors
  gradserve show demo --server 127.0.0.1:7470 --json
  gradserve train reviews.csv --model reviews.safetensors
  gradserve predict reviews.safetensors new.csv)";

using Command = absl::Status (*)(const client::Client&, const Arguments&);

int Main(int argc, char** argv) {
  SilenceGrpc();
  CLI::App app("Manages the sessions of a gradserve server, and trains linear models.",
               "gradserve");
  app.footer(kExamples);
  app.set_version_flag("--version", "gradserve " GRADSERVE_VERSION);
  app.require_subcommand(1);
  app.fallthrough();

  std::string server = kDefaultAddress;
  Arguments arguments;
  const CLI::Option* given_server =
      app.add_option("--server", server, "HOST:PORT of the server, or of each shard, with commas")

          ->capture_default_str();
  app.add_flag("--json", arguments.json, "Print JSON");
  TakeFlagsFromEnvironment(app);

  Command command = nullptr;
  const auto add = [&](const char* name, const char* help, Command run) {
    return app.add_subcommand(name, help)->callback([&command, run] { command = run; });
  };
  const auto add_for_session = [&](const char* name, const char* help, Command run) {
    CLI::App* added = add(name, help, run);
    added->add_option("session", arguments.session, "The session's name")->required();
    return added;
  };
  add("ls", "List the sessions", List);
  add_for_session("show", "Show a session's settings, tensors and workers", Show);

  CLI::App* create = add_for_session("create", "Create a session of zeros", Create);
  create->add_option("--tensor", arguments.tensors, "NAME=SHAPE, such as w=784x10; may be repeated")
      ->required()
      ->allow_extra_args(false);
  const auto add_settings = [&](CLI::App* to) {
    to->add_option("--mode", arguments.mode, "async (the default), sync, stale or solo");
    to->add_option("--durability", arguments.durability, "log (the default), fsync or checkpoint");
    to->add_option("options", arguments.options, "OPTION=VALUE, such as lr=0.01 or workers=4");
    return to->add_option("--optimizer", arguments.optimizer, "The rule, such as sgd or adam");
  };
  add_settings(create)->required();

  CLI::App* set = add_for_session("set", "Change a running session's options", Set);
  set->add_option("options", arguments.options, "OPTION=VALUE, such as lr=0.01")->required();
  set->add_option("--group", arguments.group, "Only this group (default: all with the option)");

  CLI::App* checkpoint = add_for_session("checkpoint", "Save a session now", Checkpoint);
  auto* tag = checkpoint->add_option("tag", arguments.tag, "Keep it under this name until deleted");
  checkpoint->add_flag("--delete", arguments.delete_tag, "Delete the tag instead")->needs(tag);

  CLI::App* restore = add_for_session("restore", "Take a session back to a tag", Restore);
  restore->add_option("tag", arguments.tag, "A tag made by checkpoint");
  restore->add_flag("--salvage", arguments.salvage,
                    "Take a damaged session back to what is intact");

  CLI::App* exporting = add_for_session("export", "Write a session as safetensors", ExportFile);
  exporting->add_option("file", arguments.file, "The file to write")->required();
  exporting->add_flag("--state", arguments.state, "Include the optimizer's state");

  CLI::App* importing = add_for_session("import", "Create a session from safetensors", ImportFile);
  importing->add_option("file", arguments.file, "The file to read")->required();
  importing->add_flag("--overwrite", arguments.overwrite, "Load it into a session that exists");
  add_settings(importing);

  add_for_session("rm", "Remove a session", Remove)
      ->add_flag("-y,--yes", arguments.yes, "Do not ask first");
  CLI::App* watch = add("watch", "Plot the sessions' progress, and list their workers", Watch);
  watch->add_option("session", arguments.session, "Only this one");
  watch->add_option("--interval", arguments.interval, "Seconds between updates")
      ->check(CLI::Range(0.01, 3600.0).description(""))
      ->capture_default_str();
  watch->add_option("--count", arguments.count, "Stop after this many (default: at Ctrl-C)");
  const CLI::App* health = app.add_subcommand("health", "Exit with 0 if the server is serving");
  trainer::Options training;
  CLI::App* train = trainer::AddTrain(app, training);
  TakeFlagsFromEnvironment(*train);
  const CLI::App* predict = trainer::AddPredict(app, training);

  // The library reads its variable, together with GRADSERVE_TOKEN.
  ClientOptions options{Seconds(0), Seconds(0)};
  app.add_option("--credentials", options.credentials,
                 "The file for a server that needs a token (Env:GRADSERVE_CREDENTIALS)");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  absl::Status status;
  if (train->parsed() || predict->parsed()) {
    KeepFreedBuffers();
    training.json = arguments.json;
    training.credentials = options.credentials;
    if (given_server->count() > 0) training.server = server;
    status = train->parsed() ? trainer::Train(training) : trainer::Predict(training);
  } else if (health->parsed()) {
    status = client::Client::CheckHealth(server, options);
    if (status.ok()) std::cout << (arguments.json ? "{\"status\": \"SERVING\"}\n" : "serving\n");
  } else {
    const auto client = client::Client::Connect(server, options);
    status = client.ok() ? command(*client, arguments) : client.status();
  }
  if (status.ok()) return 0;
  std::cerr << "gradserve: " << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace
}  // namespace gradserve::cli

int main(int argc, char** argv) { return gradserve::cli::Main(argc, argv); }
