"""Each trainer's rows, and its loss on the rows of one step, in plain PyTorch."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch.nn.functional import logsigmoid

from tools.grid.trl.setups import Setup

PAD, BEGIN, FIRST_WORD, END = 0, 1, 2, 40
WORDS = ["<p>", "<b>", *(f"w{number}" for number in range(FIRST_WORD, END)), "<e>"]
BETA, TEMPERATURE, ANSWER = 0.1, 0.7, 3
Tokens = Sequence[int]


def text_of(tokens: Tokens) -> str:
    return "".join(f" {WORDS[token]}" for token in tokens)


def parts_of(setup: Setup, number: int) -> tuple[list[int], list[int], list[int]]:
    """A row's prompt, whose second token is its number, and its chosen and rejected answers."""
    seeded = torch.Generator().manual_seed(number)
    lengths = (2, 2, 2) if setup.rows == "even" else (number % 2, 1 + number % 4, 1 + number % 3)
    more, chosen, rejected = (
        torch.randint(FIRST_WORD, END, (length,), generator=seeded).tolist() for length in lengths
    )
    return [BEGIN, FIRST_WORD + number, *more], chosen, rejected


def number_of(tokens: list[int]) -> int:
    return tokens[tokens.index(BEGIN) + 1] - FIRST_WORD


def row_of(setup: Setup, number: int) -> dict[str, Any]:
    prompt, chosen, rejected = parts_of(setup, number)
    if setup.kind == "SFT":
        tokens = [*prompt, *chosen, END]
        return {"input_ids": tokens, "attention_mask": [1] * len(tokens)}
    if setup.kind == "Reward":
        both = {"chosen": chosen, "rejected": rejected}
        return {side: text_of([*prompt, *answer, END]) for side, answer in both.items()}
    row = {"prompt": text_of(prompt), "chosen": text_of(chosen), "rejected": text_of(rejected)}
    return row if setup.kind == "DPO" else {"prompt": row["prompt"]}


def reward_of(text: str) -> float:
    return float(sum(WORDS.index(part) for part in text.split() if part.startswith("w")))


def loss_of(setup: Setup, model: Any, start: Any, seen: list[list[int]]) -> Any:
    """`seen` are the step's sequences. Only GRPO takes more from them than the rows' numbers."""
    if setup.kind == "GRPO":
        return _policy_loss(model, seen)
    rows = [parts_of(setup, number) for number in sorted({*map(number_of, seen)})]
    if setup.kind == "SFT":
        return -torch.cat([_scores(model, [*a, *b, END], 1) for a, b, _ in rows]).mean()

    def worth(prompt: Tokens, answer: Tokens) -> Any:
        tokens = [*prompt, *answer, END]
        if setup.kind == "Reward":
            return model(input_ids=torch.tensor([tokens])).logits.sum()
        mine, first = (_scores(scorer, tokens, len(prompt)).sum() for scorer in (model, start))
        return BETA * (mine - first.detach())

    return -logsigmoid(torch.stack([worth(a, b) - worth(a, c) for a, b, c in rows])).mean()


def _policy_loss(model: Any, seen: list[list[int]]) -> Any:
    """Every answer has one length, so all of TRL's ways to take the mean agree."""
    terms = []
    for number in sorted({*map(number_of, seen)}):
        group = [tokens[tokens.index(BEGIN) :] for tokens in seen if number_of(tokens) == number]
        rewards = torch.tensor([reward_of(text_of(tokens[-ANSWER:])) for tokens in group])
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
        for tokens, advantage in zip(group, advantages):
            terms.append(advantage * _scores(model, tokens, len(tokens) - ANSWER, TEMPERATURE))
    return -torch.cat(terms).mean()


def _scores(model: Any, tokens: Tokens, first: int, temperature: float = 1.0) -> Any:
    """The log-probability of each token from the `first` on."""
    ids = torch.tensor(tokens)
    logits = model(input_ids=ids[None]).logits[0, :-1] / temperature
    return logits.log_softmax(-1).gather(1, ids[1:, None])[first - 1 :, 0]
