"""Each feature through each interface, beside a floor: an echo of its bytes, or a file's write.

Arguments: any of models, rules, tables, sessions and start_up.
"""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from timing import BIN, HERE, compare, median_time, remote_timer

import gradserve as gs

sys.path.append(str(HERE.parent))
from support.processes import Server
from support.stock import Stock, load_protocol

RANDOM = np.random.default_rng(1)
torch.set_num_threads(1)


def resnet_50():
    shapes, inputs = [(64, 3, 7, 7), (64,), (64,)], 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            layers = [(width, inputs, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)]
            for shape in layers + [(4 * width, inputs, 1, 1)] * (block == 0):
                shapes += [shape, shape[:1], shape[:1]]
            inputs = 4 * width
    return [*shapes, (1000, 2048), (1000,)]


def gpt_2():
    layer = [(768,)] * 6 + [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768)]
    return [(50257, 768), (1024, 768), *layer * 12, (768,), (768,)]


MODELS = {
    "1,001": [(1001,)],
    "77,777": [(77_777,)],
    "3,000,001": [(3_000_001,)],
    "10,000 of 16": [(16,)] * 10_000,
    "ResNet-50": resnet_50(),
    "GPT-2": gpt_2(),
}


def gradients_of(shapes):
    return {f"layers.{i}.weight": RANDOM.random(shape, "f4") for i, shape in enumerate(shapes)}


def start_server(stack, *flags):
    directory = HERE / stack.enter_context(tempfile.TemporaryDirectory())
    server = Server(directory, *flags)
    stack.callback(server.stop)
    return server


def open_session(stack, *arguments, shards=1, secure=False, **options):
    servers = [start_server(stack, "--secure" if secure else "--in-memory") for _ in range(shards)]
    credentials = servers[0].data / "credentials" if secure else None
    client = gs.connect([server.address for server in servers], credentials=credentials)
    return stack.enter_context(client.open("bench", *arguments, durability="checkpoint", **options))


def report(title, floor, steps, elsewhere=None):
    """`steps` are timed here, and `elsewhere` has timers of other processes."""
    timers = (elsewhere or {}) | {
        n: functools.partial(median_time, s, 0.1) for n, s in steps.items()
    }
    (seconds, _), *timings = compare([floor, *timers.values()], 5)
    ratios = (f"{name} {ratio:.2f}x" for name, (_, ratio) in zip(timers, timings, strict=True))
    print(f"{title:20} floor {seconds * 1e3:8.3f} ms ", *ratios, sep="  ", flush=True)


def echo(stack, floats):
    return remote_timer(stack, BIN / "step_timer", "echo", floats)


def cpp_timer(stack, gradients):
    sizes = ",".join(str(gradient.size) for gradient in gradients.values())
    return remote_timer(
        stack, BIN / "step_timer", start_server(stack, "--in-memory").address, sizes
    )


def plain_adam(gradients, **options):
    parameters = [torch.nn.Parameter(torch.zeros(g.shape)) for g in gradients.values()]
    for parameter, gradient in zip(parameters, gradients.values(), strict=True):
        parameter.grad = torch.from_numpy(gradient)
    return torch.optim.Adam(parameters, **options)


def torch_step(stack, gradients):
    address = start_server(stack, "--in-memory").address
    optimizer = gs.torch.RemoteOptimizer(plain_adam(gradients), address, "bench")
    stack.callback(optimizer.close)
    return optimizer.step


def stock_step(stack, gradients):
    """Through grpcio's stream, with one tensor of all the floats."""
    server = start_server(stack, "--in-memory")
    stock = Stock(load_protocol(server.log.parent), server.address)
    stack.callback(stock.close)
    data = b"".join(gradients.values())
    stock.create(w=[len(data) // 4])
    stream = stock.stream()
    return lambda: (stream.push(data), stream.receive())


def models():
    cases = {
        "NumPy": {},
        "TLS": {"secure": True},
        "3 shards": {"shards": 3},
        "bfloat16": {"wire": "bfloat16"},
        "int8": {"wire": "int8"},
        "clipped": {"clip_norm": 1},
        "sync": {"mode": gs.Sync(1)},
    }
    for title, shapes in MODELS.items():
        gradients = gradients_of(shapes)
        floats = sum(gradient.size for gradient in gradients.values())
        with contextlib.ExitStack() as stack:
            steps = {"PyTorch": torch_step(stack, gradients)}
            for name, options in itertools.islice(cases.items(), 3 if floats > 1e8 else None):
                steps[name] = functools.partial(
                    open_session(stack, gradients, gs.Adam(), **options).step, gradients
                )
            if floats < 1e8:
                steps["grpcio"] = stock_step(stack, gradients)
            steps["fused Adam, no server"] = plain_adam(gradients, fused=True).step
            report(title, echo(stack, floats), steps, {"C++": cpp_timer(stack, gradients)})


def rules():
    gradients = gradients_of([(1_000_003,)])
    with contextlib.ExitStack() as stack:
        kinds = (gs.SGD, gs.AdaGrad, gs.RMSProp, gs.Adadelta, gs.Adam, gs.AdamW, gs.Lion, gs.FTRL)
        steps = {
            k.__name__: functools.partial(open_session(stack, gradients, k()).step, gradients)
            for k in kinds
        }
        report("1,000,003", echo(stack, 1_000_003), steps)


def table_step(stack, dim, keys, rule=gs.AdaGrad, **options):
    session = open_session(stack, None, rule(), tables={"t": gs.Table(dim)}, **options)
    gradient, batches = RANDOM.random((keys.shape[1], dim), "f4"), itertools.cycle(keys)

    def step():
        session.step({"t": gs.Rows(next(batches), gradient)}, lookup={"t": next(batches)})

    for _ in keys:  # An odd number of batches, so that each is pushed.
        step()
    return step


def tables():
    uniform, zipf = (
        RANDOM.integers(300_000, size=(101, 4096)),
        RANDOM.zipf(1.1, (101, 4096)) % 300_000,
    )
    for dim in (1, 8, 64, 512):
        with contextlib.ExitStack() as stack:
            steps = {
                "uniform": table_step(stack, dim, uniform),
                "Zipf": table_step(stack, dim, zipf),
                "Adam": table_step(stack, dim, uniform, gs.Adam),
                "sync": table_step(stack, dim, uniform, mode=gs.Sync(1)),
                "3 shards": table_step(stack, dim, uniform, shards=3),
                "3 shards, Zipf": table_step(stack, dim, zipf, shards=3),
                "bfloat16": table_step(stack, dim, uniform, wire="bfloat16"),
            }
            report(f"4,096 rows of {dim}", echo(stack, 4096 * (dim + 2)), steps)


def seconds_of(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def write_zeros(path, size):
    with open(path, "wb") as file:
        for _ in range(size >> 20):
            file.write(bytes(1 << 20))
        os.fsync(file.fileno())


def peak_megabytes(server):
    with open(f"/proc/{server.process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024


def life_cycle(kind, scale, shards):
    """The seconds of each operation on a session of this size, and its servers' peak MiB."""
    with contextlib.ExitStack() as stack:
        servers = [start_server(stack) for _ in range(shards)]
        listed, file = ",".join(s.address for s in servers), servers[0].log.parent / "file"
        shapes = {
            "dense": [(scale * 2_000_000,)],
            "tensors": [(16,)] * (scale * 10_000),
            "table": [],
        }[kind]
        params, keys = gradients_of(shapes), np.arange(scale * 200_000 * (kind == "table"))
        params_and_rows = params | {"t": gs.Rows(keys, np.ones((len(keys), 8), "f4"))}
        client, opened = gs.connect(listed), []

        def cli(*arguments):
            command = [BIN / "gradserve", *arguments, "--server", listed]
            return seconds_of(subprocess.run, command, check=True, capture_output=True)

        times = {
            "open": seconds_of(
                lambda: opened.append(
                    client.open("a", params, gs.Adam(), tables={"t": gs.Table(8)})
                )
            )
        }
        times["step"] = seconds_of(opened[0].step, params_and_rows)
        opened[0].close()
        peak = sum(map(peak_megabytes, servers))
        times["recover"] = seconds_of(servers[0].crash_and_restart)
        times["export"] = cli("export", "a", file, "--state")
        times["import"] = cli("import", "b", file)
        times["write"] = seconds_of(write_zeros, file.with_name("floor"), file.stat().st_size)
        return times, peak


def sessions():
    """The best of three, since a virtual machine can be slow to supply memory that it lacks."""
    for kind, shards, scale in itertools.product(("dense", "tensors", "table"), (1, 3), (1, 10)):
        runs, peaks = zip(*(life_cycle(kind, scale, shards) for _ in range(3)), strict=True)
        times = (f"{name} {min(run[name] for run in runs) * 1e3:.0f}" for name in runs[0])
        title = f"{kind:8} x{scale:<2} {shards} shards  peak {max(peaks):4.0f} MiB  ms:"
        print(title, *times, sep="  ", flush=True)


def start_up():
    with contextlib.ExitStack() as stack:
        server = start_server(stack)
        for name, work in {
            "server": server.crash_and_restart,
            "gradserve ls": lambda: server.cli("ls"),
            "python -c 'import numpy'": lambda: subprocess.run(
                [sys.executable, "-c", "import numpy"]
            ),
            "python -c 'import gradserve'": lambda: subprocess.run(
                [sys.executable, "-c", "import gradserve"]
            ),
            "connect": lambda: gs.connect(server.address),
        }.items():
            print(f"{name:30} {median_time(work) * 1e3:6.1f} ms")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("models", "rules", "tables", "sessions", "start_up"):
        globals()[part]()
