// A fixture with a real server and a client of it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "client/cpp/client.h"
#include "tests/support/optimizers.h"
#include "tests/support/process.h"

#define ASSERT_OK(expression) ASSERT_EQ((expression), absl::OkStatus())

namespace gradserve::client {

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

class Served : public testing::Test {
 protected:
  explicit Served(std::vector<std::string> flags = {"--threads=4"}) : server_(std::move(flags)) {}

  // By default a step subtracts its gradient.
  std::unique_ptr<Session> Open(std::vector<Input> parameters,
                                const std::string& settings = "optimizer { sgd { lr: 1 } }",
                                const std::string& name = "demo") const {
    return client_.Open(name, {Parse<v1::Settings>(settings), std::move(parameters)}).value();
  }

  ServerProcess server_;
  Client client_ = Client::Connect(server_.address()).value();
};

}  // namespace gradserve::client
