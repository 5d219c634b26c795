"""A client made of nothing but grpcio and the .proto files."""

import functools
import queue
import sys

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support.processes import ROOT, run

SERVICE = "gradserve.v1.ParameterService"


def load_protocol(directory):
    output = directory / "protocol.pb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto", "--include_imports"]
    run(*protoc, f"-o{output}", "gradserve/v1/service.proto").check_returncode()
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file:
        pool.Add(file)
    return pool.FindServiceByName(SERVICE)


def floats(*values):
    return np.array(values, "<f4").tobytes()


class Stock:
    def __init__(self, protocol, address, options=(), tls=None, token=None):
        self.protocol = protocol
        private = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        options = [*private, *options]
        self.channel = (
            grpc.secure_channel(address, tls, options)
            if tls
            else grpc.insecure_channel(address, options)
        )
        self.metadata = () if token is None else [("authorization", f"Bearer {token}")]
        self.streams = []

    def method(self, name, make):
        method = self.protocol.methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)
        response = message_factory.GetMessageClass(method.output_type)
        invoke = make(f"/{SERVICE}/{name}", response_deserializer=response.FromString)
        return request, functools.partial(invoke, metadata=self.metadata)

    def call(self, name, /, **fields):
        request, invoke = self.method(name, self.channel.unary_unary)
        return invoke(request(**fields).SerializeToString(), timeout=120)

    def refusal(self, name, /, **fields):
        try:
            self.call(name, **fields)
        except grpc.RpcError as error:
            return error
        raise AssertionError(f"{name} was accepted")

    def create(self, session="demo", /, **shapes):
        """A session of zeros in which a step subtracts its gradient."""
        tensors = [{"name": name, "shape": shape, "zeros": True} for name, shape in shapes.items()]
        settings = {"optimizer": {"sgd": {"lr": 1}}}
        return self.call("Open", session=session, settings=settings, tensors=tensors)

    def info(self, session="demo"):
        return self.call("Describe", session=session).info

    def values(self, session="demo"):
        snapshot = self.call("Pull", session=session).snapshot
        return {tensor.name: list(tensor.values) for tensor in snapshot.tensors}

    def stream(self):
        self.streams.append(Stream(*self.method("Exchange", self.channel.stream_stream)))
        return self.streams[-1]

    def close(self):
        for stream in self.streams:
            stream.cut()
        self.channel.close()


class Stream:
    def __init__(self, request, invoke):
        self.request = request
        self.outbox = queue.SimpleQueue()
        self.call = invoke(iter(self.outbox.get, None), timeout=240)

    def send(self, **fields):
        self.outbox.put(self.request(**fields).SerializeToString())

    def push(self, data, session="demo", **step):
        """Sends a whole step for the first tensor, in chunks that split floats."""
        size = (1 << 20) + 1
        first = {"step": {"session": session, "tensor_ids": [0], **step}, "total_bytes": len(data)}
        for start in range(0, len(data), size):
            more = start + size < len(data)
            header = first if start == 0 else {}
            self.send(**header, offset=start, data=data[start : start + size], more=more)

    def receive(self, first=None):
        """The first message of the next reply, and the values of all its messages."""
        messages = [first or next(self.call)]
        while messages[-1].more:
            messages.append(next(self.call))
        return messages[0], np.frombuffer(b"".join(m.data for m in messages), "<f4")

    def cut(self):
        self.call.cancel()
        self.outbox.put(None)
