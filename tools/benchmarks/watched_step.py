"""A step of a Llama of 100M weights on 256 tokens: under a watch and after it, against before."""

from __future__ import annotations

import statistics
import time

import torch
import transformers

import trainfix

ROUNDS, STEPS = 4, 4


def main() -> None:
    sizes = {"vocab_size": 16000, "hidden_size": 768, "intermediate_size": 2048}
    config = transformers.LlamaConfig(num_hidden_layers=11, num_attention_heads=12, **sizes)
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(16000, (1, 256))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        return time.perf_counter() - began

    before = statistics.median(step() for _ in range(2 * STEPS))
    watched, first, after = [], [], []
    for _ in range(ROUNDS):
        trainfix.check(STEPS)
        first.append(step())
        watched += [step() for _ in range(STEPS - 1)]
        after += [step() for _ in range(STEPS - 1)]
    later, once, since = map(statistics.median, (watched, first, after))
    print(f"{later / since:.3f}x, the first {once / since:.2f}x; afterwards {since / before:.3f}x")


if __name__ == "__main__":
    main()
