#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "proto/wire/status.h"
#include "tests/support/served.h"

namespace gradserve::client {
namespace {

using ::testing::HasSubstr;
using SessionTest = Served;

TEST_F(SessionTest, StepsEigenTensorsAndReadsAccumulatorsByName) {
  Matrix w{{1, 2, 3}, {4, 5, 6}};
  Vector b{{7, 8}};
  std::vector<Input> parameters = {{"w", w}, {"b", b}};
  parameters[1].group = "bias";
  const auto session = Open(parameters, R"(optimizer { sgd { lr: 0.5 momentum: 0.5 } }
                                           groups { key: "bias" value { sgd { lr: 2 } } })");
  EXPECT_TRUE(session->created());

  const Tensors first = session->Step(std::vector<Input>{{"b", b}, {"w", w}}).value();
  const Tensors second = session->Step(std::vector<Input>{{"w", w}}).value();
  EXPECT_EQ(*first.Get("w"), 0.5 * w) << "an earlier result changed";
  EXPECT_EQ(*second.Get("w"), -0.25 * w);
  EXPECT_EQ(*second.Get("b"), -b.transpose());
  EXPECT_EQ(session->version(), 2U);

  const Tensors state = session->Pull({.accumulators = true}).value();
  EXPECT_EQ(*state.Get("w", "momentum_buffer"), 1.5 * w);
  EXPECT_EQ(state.views().front().steps, 2U);
  EXPECT_EQ(state.views().back().steps, 1U);
  EXPECT_FALSE(state.Get("b", "momentum_buffer").ok());
  EXPECT_EQ(session->Pull({.names = {"b"}})->views().front().name, "b");
  EXPECT_EQ(session->Step({}, {.changed_since = 1})->views().size(), 1U);
}

TEST_F(SessionTest, AReplyShowsNothingOfTheOneWhoseMemoryItTakes) {
  const Vector values{{1, 2}};
  const auto session = Open({{"a", values}, {"b", values}}, "optimizer { adagrad {} }");
  const float* memory = session->Pull({.names = {"a"}, .accumulators = true})->views()[0].data;
  const Tensors plain = session->Pull().value();
  ASSERT_EQ(plain.views().size(), 2U);
  EXPECT_EQ(plain.views()[0].data, memory);
  EXPECT_EQ(plain.views()[1].steps, std::nullopt);
  EXPECT_EQ(*plain.Get("b"), values.transpose());
}

TEST_F(SessionTest, ARefusalNamesItsCauseAndChangesNothing) {
  const Matrix w = Matrix::Ones(2, 3);
  const Matrix transposed = Matrix::Ones(3, 2);
  Matrix broken = w;
  broken(1, 1) = NAN;
  const auto session = Open({{"w", w}});
  const auto refusal = [&](std::vector<Input> gradients) {
    return session->Step(gradients).status();
  };
  EXPECT_EQ(MessageOf(refusal({{"w", transposed}})),
            R"(session "demo": gradient "w" has shape [3, 2]; expected [2, 3])");
  EXPECT_EQ(MessageOf(refusal({{"v", w}})), R"(session "demo": no tensor "v"; it has "w")");
  EXPECT_THAT(MessageOf(refusal({{"w", w}, {"w", w}})), HasSubstr("listed twice"));
  EXPECT_THAT(MessageOf(refusal({{"w", broken}})), HasSubstr(R"("w" holds nan at index 4)"));
  EXPECT_EQ(ReasonOf(refusal({{"w", broken}})), v1::REASON_BAD_VALUE);
  EXPECT_EQ(*session->Step(std::vector<Input>{{"w", w}})->Get("w"), Matrix::Zero(2, 3));
  EXPECT_EQ(session->version(), 1U);
}

TEST_F(SessionTest, LearnsOfTensorsThatAnotherWorkerAdds) {
  const Vector one = Vector::Ones(3);
  const auto first = Open({{"a", one}});
  const auto second = Open({{"a", one}});
  const auto third = Open({{"a", one}});
  EXPECT_FALSE(second->created());
  ASSERT_OK(first->Apply({.add = {{"b", one}}}).status());
  EXPECT_EQ(*second->Pull()->Get("b"), one.transpose());
  Vector out(3);
  ASSERT_OK(third->StepInto(std::vector<Input>{{"b", one}}, std::vector<Output>{{"b", out}}));
  EXPECT_EQ(out, Vector::Zero(3));
}

TEST_F(SessionTest, AReaderCannotChangeAnythingAndNoticesAReplacement) {
  const Vector one = Vector::Ones(3);
  auto worker = Open({{"w", one}});
  const auto reader = client_.Open("demo", {.role = v1::ROLE_READER}).value();
  EXPECT_THAT(MessageOf(reader->Step({}).status()), HasSubstr("as a reader"));

  const OpenOptions replace{
      Parse<v1::Settings>("optimizer { adam {} }"), {{"w", one}}, v1::IF_EXISTS_REPLACE};
  EXPECT_EQ(ReasonOf(client_.Open("demo", replace).status()), v1::REASON_IN_USE);
  worker.reset();
  ASSERT_OK(client_.Open("demo", replace).status());
  EXPECT_EQ(ReasonOf(reader->Pull().status()), v1::REASON_REPLACED);
  ASSERT_OK(client_.Remove("demo"));
  EXPECT_TRUE(absl::IsNotFound(reader->Pull().status()));
}

TEST_F(SessionTest, EightWorkersSumExactlyAndNoReplyMixesVersions) {
  constexpr int kSteps = 10;
  const Vector zeros = Vector::Zero(2'200'000);  // Several blocks, on the pool.
  std::vector<std::future<void>> workers;
  for (int worker = 1; worker <= 8; ++worker) {
    workers.push_back(std::async(std::launch::async, [&, worker] {
      const auto session = Open({{"count", {1}, nullptr}, {"sum", {zeros.size()}, nullptr}});
      const Vector minus_one = Vector::Constant(1, -1);
      const Vector gradient = zeros.array() - static_cast<float>(worker);
      for (int step = 0; step < kSteps; ++step) {
        const Tensors reply =
            session->Step(std::vector<Input>{{"count", minus_one}, {"sum", gradient}}).value();
        ASSERT_EQ((*reply.Get("count"))(0), session->version());
        ASSERT_EQ(reply.Get("sum")->minCoeff(), reply.Get("sum")->maxCoeff());
      }
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
  const Tensors total = client_.Open("demo").value()->Pull().value();
  EXPECT_TRUE((total.Get("sum")->array() == 36 * kSteps).all());
}

TEST_F(SessionTest, TheBitsDoNotDependOnTheServersThreads) {
  const ServerProcess single({"--threads=1"});
  const Vector gradient = Vector::Random(3'000'001);
  const std::vector<Input> tensors = {{"w", gradient}};
  const OpenOptions options{Parse<v1::Settings>("optimizer { adamw {} }"), tensors};
  const auto one = Client::Connect(single.address())->Open("demo", options).value();
  const auto four = client_.Open("demo", options).value();
  for (int step = 0; step < 3; ++step) {
    ASSERT_TRUE(*one->Step(tensors)->Get("w") == *four->Step(tensors)->Get("w"));
  }
}

TEST_F(SessionTest, StepsTenThousandSmallTensors) {
  std::vector<Vector> values;
  std::vector<Input> inputs;
  values.reserve(10'000);
  inputs.reserve(10'000);
  for (int i = 0; i < 10'000; ++i) {
    inputs.emplace_back(std::to_string(i), values.emplace_back(Vector::Constant(i % 700, i)));
  }
  const auto session = Open(inputs, "optimizer { sgd { lr: 3 } }");
  std::ranges::reverse(inputs);
  const Tensors reply = session->Step(inputs).value();
  ASSERT_EQ(reply.views().size(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Input& view = reply.views()[i];
    ASSERT_EQ(Eigen::Map<const Vector>(view.data, view.shape[0]), -2 * values[i]) << i;
  }
}

TEST_F(SessionTest, AnInterruptLeavesAFrozenServerAndThePushIsWholeOrAbsent) {
  const auto gradient = std::make_shared<Vector>(Vector::Constant(8 << 20, -1));
  const std::vector<Input> inputs = {{"w", *gradient}};
  const auto session = Open({{"w", {gradient->size()}, nullptr}});
  kill(server_.pid(), SIGSTOP);
  ASSERT_EQ(waitpid(server_.pid(), nullptr, WUNTRACED), server_.pid());
  int asked = 0;
  EXPECT_TRUE(absl::IsCancelled(
      session->Step(inputs, {}, {[&] { return ++asked > 40; }, gradient}).status()));
  kill(server_.pid(), SIGCONT);

  const Tensors after = session->Step(inputs).value();
  EXPECT_TRUE((after.Get("w")->array() == static_cast<float>(session->version())).all());
}

TEST(Connect, SaysWhatIsWrongWithAnAddress) {
  const std::string gone = ServerProcess().address();
  EXPECT_THAT(MessageOf(Client::Connect(gone, {Seconds(0.05)}).status()),
              HasSubstr("cannot reach a server at \"" + gone));
  EXPECT_THAT(MessageOf(Client::Connect("localhost").status()), HasSubstr("expected HOST:PORT"));
}

}  // namespace
}  // namespace gradserve::client
