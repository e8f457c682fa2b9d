"""Train a small character model with gated linear attention, then decode from it token by token.

Usage: character_model.py [TEXT_FILE] [--steps N] [--device cuda] [--prompt TEXT]
With no file it learns the licence that comes with isokern, in under a minute on two cores.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn

import isokern.torch as ikt

WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 96, 4, 2, 96, 16
State = tuple[Tensor, Tensor] | None


class Block(nn.Module):
    """The learned gates tell tokens apart by age, so the model needs no position embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH + HEADS))
        self.gate_bias = nn.Parameter(torch.linspace(-1, 3, HEADS))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """x is whole sequences [B, T, WIDTH], or one token of each [B, WIDTH]."""
        *features, gates = self.project(x).split([WIDTH, WIDTH, WIDTH, HEADS], -1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)) for part in features)
        q, k = nn.functional.elu(q) + 1, nn.functional.elu(k) + 1
        options = {"log_decay": nn.functional.logsigmoid(gates + self.gate_bias), "normalize": True}
        if x.ndim == 3:
            out, state = ikt.linear_attention(
                q, k, v, initial_state=state, output_final_state=True, **options
            )
        else:
            out, state = ikt.linear_attention_step(q, k, v, state, **options)
        x = x + self.merge(out.flatten(-2))
        return x + self.mix(x), state


class Model(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(symbols, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.predict = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, symbols))

    def forward(
        self, tokens: Tensor, states: list[State] | None = None
    ) -> tuple[Tensor, list[State]]:
        x, new_states = self.embed(tokens), []
        for block, state in zip(self.blocks, states or [None] * LAYERS, strict=True):
            x, state = block(x, state)
            new_states.append(state)
        return self.predict(x), new_states


def train(model: Model, text: Tensor, steps: int) -> float:
    """Returns the last batch's loss, in nats a character."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3)
    windows, loss = text.unfold(0, CONTEXT + 1, 1), torch.tensor(float("nan"))
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        logits, _ = model(batch[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return loss.item()


@torch.no_grad()
def decode(model: Model, prompt: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Reads the prompt in one pass. Each token after it costs the same, however many came before.
    Returns the new tokens, and the logits that they were drawn from."""
    logits, states = model(prompt[None])
    history, tokens = [logits[:, -1]], []
    for _ in range(count):
        tokens.append(torch.multinomial((history[-1] / 0.5).softmax(-1), 1)[:, 0])
        logits, states = model(tokens[-1], states)
        history.append(logits)
    return torch.cat(tokens), torch.cat(history[:-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--prompt", help="by default, the text's first 32 characters")
    arguments = parser.parse_args()
    try:
        text = " ".join(arguments.file.read_text().split())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.file}: {error}")
    prompt, symbols = arguments.prompt or text[:32], sorted(set(text))
    if len(text) <= CONTEXT:
        parser.error(f"{arguments.file} needs more than {CONTEXT} characters")
    if not set(prompt) <= set(symbols):
        parser.error("the prompt has characters that the text lacks")
    codes = {symbol: code for code, symbol in enumerate(symbols)}

    def encode(characters: str) -> Tensor:
        return torch.tensor([codes[symbol] for symbol in characters], device=arguments.device)

    torch.manual_seed(0)
    model = Model(len(symbols)).to(arguments.device)
    train(model, encode(text), arguments.steps)
    tokens, _ = decode(model, encode(prompt), 300)
    print(prompt + "".join(symbols[code] for code in tokens.tolist()))


if __name__ == "__main__":
    main()
