"""A small transformer learns to continue any text file, one byte at a time, with local steps.

    torchrun --standalone --nproc-per-node 2 char_transformer.py FILE --server 127.0.0.1:7470

Each worker trains alone for --every steps between two messages, so the link may be slow.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import nn

import gradserve as gs

CONTEXT = 64
WIDTH = 64


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.symbols = nn.Embedding(256, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        length = text.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        hidden = self.symbols(text) + self.positions.weight[:length]
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def loss_on(model: nn.Module, text: torch.Tensor, size: int, draw: torch.Generator) -> torch.Tensor:
    starts = torch.randint(len(text) - CONTEXT, (size, 1), generator=draw)
    windows = text[starts + torch.arange(CONTEXT + 1)].long()
    return nn.functional.cross_entropy(model(windows[:, :-1]).mT, windows[:, 1:])


def continue_text(model: nn.Module, start: torch.Tensor, length: int) -> str:
    text = start.long()[None]
    for _ in range(length):
        following = torch.multinomial(model(text[:, -CONTEXT:])[:, -1].softmax(-1), 1)
        text = torch.cat([text, following], 1)
    return bytes(text[0].tolist()).decode(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--server", default="127.0.0.1:7470")
    parser.add_argument("--workers", type=int, default=int(os.environ.get("WORLD_SIZE", 1)))
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--every", type=int, default=25)
    arguments = parser.parse_args()
    data = bytearray(arguments.file.read_bytes())
    if len(data) < 20 * CONTEXT:
        parser.error(f"{arguments.file} has {len(data)} bytes; expected at least {20 * CONTEXT}")
    held_out, text = torch.frombuffer(data, dtype=torch.uint8).tensor_split([len(data) // 10])
    batches = torch.Generator()
    batches.seed()

    model = Transformer()
    optimizer = gs.torch.LocalSteps(
        model,
        torch.optim.AdamW(model.parameters(), lr=3e-3),
        arguments.server,
        "char-transformer",
        every=arguments.every,
        mode=gs.Sync(workers=arguments.workers),
    )
    while (finished := optimizer.global_step) < arguments.rounds:
        loss = loss_on(model, text, 16, batches)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step(loss=loss)
        if optimizer.global_step > finished:
            print(f"round {optimizer.global_step:3}  loss {loss.item():.3f}", flush=True)
    optimizer.close()

    with torch.no_grad():
        loss = loss_on(model, held_out, 256, torch.Generator().manual_seed(0))
        print(f"held-out loss {loss.item():.3f} nats a byte")
        print(repr(continue_text(model, held_out[:16], 200)))


if __name__ == "__main__":
    main()
