#include "proto/wire/frame.h"

#include <grpc/grpc.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <gtest/gtest.h>

#include "gradserve/v1/calls.pb.h"

namespace gradserve {
namespace {

grpc::ByteBuffer InPieces(const std::string& bytes, size_t size) {
  std::vector<grpc::Slice> slices;
  for (size_t start = 0; start < bytes.size(); start += size) {
    slices.emplace_back(bytes.substr(start, size));
  }
  return {slices.data(), slices.size()};
}

TEST(Frame, ReadsOrdinaryProtobufCutAtAnyByte) {
  v1::ExchangeRequest before;
  before.set_data("this is overridden");
  v1::ExchangeRequest after;
  after.mutable_step()->set_session("demo");
  v1::ExchangeRequest middle;
  middle.set_data(std::string(300, 'x') + "end");
  middle.set_offset(1 << 20);
  const std::string bytes =
      before.SerializeAsString() + middle.SerializeAsString() + after.SerializeAsString();

  FrameReader reader;
  for (size_t size = 1; size <= bytes.size(); ++size) {
    grpc::ByteBuffer message = InPieces(bytes, size);
    v1::ExchangeRequest header;
    ASSERT_TRUE(reader.Parse(message, header));
    for (const auto piece : reader.data()) {
      header.mutable_data()->append(reinterpret_cast<const char*>(piece.data()), piece.size());
    }
    v1::ExchangeRequest expected;
    ASSERT_TRUE(expected.ParseFromString(bytes));
    ASSERT_EQ(header.SerializeAsString(), expected.SerializeAsString());
  }
}

TEST(Frame, AgreesWithProtobufOnWhichTruncationsAreValid) {
  v1::ExchangeRequest request;
  request.mutable_pull()->set_session("demo");
  request.set_total_bytes(1 << 20);
  request.set_data(std::string(200, 'x'));
  const std::string bytes = request.SerializeAsString();
  for (size_t size = 0; size <= bytes.size(); ++size) {
    grpc::ByteBuffer message = InPieces(bytes.substr(0, size), 7);
    v1::ExchangeRequest header;
    EXPECT_EQ(FrameReader().Parse(message, header), request.ParseFromString(bytes.substr(0, size)))
        << size;
  }
}

TEST(Frame, WritesOrdinaryProtobuf) {
  const std::vector<float> small(5, 1.5F);
  const std::vector<float> large(5000, -2.5F);
  const auto text = [](const std::vector<float>& values) {
    return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  };
  FrameWriter writer;
  writer.Copy({small});
  writer.Share(grpc::Slice(text(large)));
  writer.Copy({large});
  writer.Copy({small});
  v1::ExchangeResponse response;
  response.set_more(true);
  grpc::Slice bytes;
  ASSERT_TRUE(writer.Finish(response).DumpToSingleSlice(&bytes).ok());
  ASSERT_TRUE(response.ParseFromArray(bytes.begin(), static_cast<int>(bytes.size())));
  EXPECT_TRUE(response.more());
  EXPECT_EQ(response.data(), text(small) + text(large) + text(large) + text(small));
  EXPECT_TRUE(response.packing().empty());
}

}  // namespace
}  // namespace gradserve
