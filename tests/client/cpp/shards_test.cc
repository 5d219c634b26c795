// The Python tests cover shards in depth. This takes the same code through the sanitizers.
#include <gtest/gtest.h>

#include "client/cpp/transfer.h"
#include "tests/support/optimizers.h"
#include "tests/support/process.h"

namespace gradserve::client {
namespace {

class ShardsTest : public testing::TestWithParam<v1::Encoding> {
 protected:
  std::unique_ptr<Session> Create(const std::string& addresses, const std::string& name) {
    OpenOptions options{Parse<v1::Settings>("optimizer { adam {} }"), {{"w", w_}, {"b", b_}}};
    options.tables = {Parse<v1::Table>("name: 't' dim: 3 init: INIT_NORMAL admit_after: 2")};
    options.wire = GetParam();
    return Client::Connect(addresses)->Open(name, options).value();
  }

  // Returns the parameters, and then the rows that it looked up.
  std::vector<float> Train(Session& session, uint64_t step) {
    const std::vector<uint64_t> keys = {step, 7, 9, step + 1, 7};
    const std::vector<float> gradient(keys.size() * 3, 0.25F);
    std::vector<float> seen(gradient.size());
    const std::array rows = {Rows{"t", keys, gradient}};
    const std::array lookups = {Lookup{"t", keys, seen}};
    const Tensors tensors =
        session.Step(std::array{Input("w", w_), Input("b", b_)}, {.rows = rows, .lookups = lookups})
            .value();
    const float* parameters = tensors.views()[0].data;
    seen.insert(seen.begin(), parameters, parameters + w_.size() + b_.size());
    return seen;
  }

  // Rows of whole blocks, so that int8 cuts them alike on any number of shards.
  const Matrix w_ = Matrix::Random(4001, 256);
  const Vector b_ = Vector::Random(5);
  const std::vector<ServerProcess> servers_ = std::vector<ServerProcess>(3);
};

TEST_P(ShardsTest, GiveTheBitsOfOneServerAlsoAfterAMove) {
  const std::string two = servers_[0].address() + "," + servers_[1].address();
  const auto whole = Create(servers_[0].address(), "whole");
  const auto sharded = Create(two, "two");
  for (uint64_t step = 0; step < 3; ++step)
    ASSERT_TRUE(Train(*sharded, step) == Train(*whole, step));

  const std::string file = servers_[0].data_directory() + "/export";
  const Client three = Client::Connect(two + "," + servers_[2].address()).value();
  ASSERT_TRUE(Export(*sharded, file, {.state = true}).ok());
  ASSERT_TRUE(Import(three, "three", file).ok());
  EXPECT_TRUE(Train(*three.Open("three").value(), 3) == Train(*three.Open("whole").value(), 3));
}

INSTANTIATE_TEST_SUITE_P(Wires, ShardsTest,
                         testing::Values(v1::ENCODING_FLOAT32, v1::ENCODING_BFLOAT16,
                                         v1::ENCODING_INT8));

}  // namespace
}  // namespace gradserve::client
