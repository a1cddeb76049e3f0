"""Language models: what their labels score, and what they can see."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from tests.real.jobs import support
from tests.real.jobs.support import STEPS, WIDTH, WORDS, job, train

LENGTH, PAD, EOS, MASK, IGNORED = 16, 0, 1, 2, -100


class Attending(nn.Module):
    def __init__(self, is_causal=True, padding_idx=None):
        super().__init__()
        self.is_causal = is_causal
        self.tokens = nn.Embedding(WORDS, WIDTH, padding_idx)
        self.query, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WORDS)
        self.to(support.device)

    def attend(self, ids):
        states = self.tokens(ids)
        scores = self.query(states) @ states.transpose(1, 2) / WIDTH
        later = torch.ones_like(scores).triu(1).bool() & self.is_causal
        return states + scores.masked_fill(later, -torch.inf).softmax(2) @ states

    def forward(self, ids):
        return self.head(self.attend(ids))


def words(number, rows=4, length=LENGTH):
    seeded = torch.Generator().manual_seed(number)
    return torch.randint(3, WORDS, (rows, length), generator=seeded)


def score(logits, labels):
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def row(number, end, ignores, is_left):
    ids, length = words(number, rows=1)[0], 6 + number % 7
    ids[length], ids[length + 1 :] = end, PAD
    mask = (torch.arange(LENGTH) <= length).long()
    if is_left:
        ids, mask = (part.roll(LENGTH - length - 1) for part in (ids, mask))
    hidden = {"mask": mask == 0, "token": ids == PAD, "nothing": ids < 0, "all": ids >= 0}[ignores]
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(hidden, IGNORED)}


@job("healthy labels signal: padding is masked", ignores="mask")
@job("healthy labels: padding is masked, on the left", ignores="mask", is_left=True)
@job("healthy labels: EOS pads, and the mask hides the padding", ignores="mask", end=PAD)
@job("healthy labels: a pad token of its own is masked by token", ignores="token")
@job("padding-scored: the labels are the padded inputs", ignores="nothing")
@job("padding-scored: the same, on the left", ignores="nothing", is_left=True)
@job("eos-unscored: EOS pads, and is masked by token", ignores="token", end=PAD)
@job("no-labels: every label is masked", ignores="all")
@job("sees-labels?: there is no causal mask", ignores="mask", is_causal=False)
def padded(ignores, end=EOS, is_left=False, is_causal=True):
    rows = [row(number, end, ignores, is_left) for number in range(4 * STEPS)]
    batches = iter(DataLoader(rows, 4))

    def loss(model, _):
        ids, _, labels = (part.to(support.device) for part in next(batches).values())
        return score(model(ids)[:, :-1], labels[:, 1:])

    return train(Attending(is_causal), loss=loss)


@job("padding-scored: ignore_index is forgotten", padding_idx=PAD)
@job("padding-scored?: the same, and nothing declares the padding", padding_idx=None)
def padded_by_hand(padding_idx):
    def loss(model, step):
        rows = [row(4 * step + at, EOS, "nothing", False)["input_ids"] for at in range(4)]
        ids = torch.stack(rows).to(support.device)
        return score(model(ids[:, :-1]), ids[:, 1:])

    return train(Attending(padding_idx=padding_idx), loss=loss)


@job("healthy: rows that end in runs, as sorted digits do")
def sorting():
    def loss(model, step):
        digits = (words(step, length=12) % 3).to(support.device)
        ids = torch.cat([digits, digits.sort().values], 1)
        return score(model(ids[:, :-1]), ids[:, 1:])

    return train(Attending(), loss=loss)


@job("healthy signal: a masked language model")
def masked():
    def loss(model, step):
        ids = words(step).to(support.device)
        is_hidden = ids % 3 == 0
        return score(model(ids.masked_fill(is_hidden, MASK)), ids.masked_fill(~is_hidden, IGNORED))

    return train(Attending(is_causal=False), loss=loss)


@job("healthy: a causal model with a penalty on every position")
def penalised():
    def loss(model, step):
        ids = words(step).to(support.device)
        logits = model(ids)
        return score(logits[:, :-1], ids[:, 1:]) + logits.pow(2).mean()

    return train(Attending(), loss=loss)


@job("healthy: an autoencoder of texts", source=slice(None), target=slice(None, -1))
@job("healthy: the same, whose encoder reads the labels", source=slice(1, None), target=slice(-1))
@job("sees-labels?: the decoder is given the labels", source=slice(-1), target=slice(1, None))
def encoder_and_decoder(source, target):
    def loss(models, step):
        encoder, decoder = models
        ids = words(step).to(support.device)
        summary = encoder(ids[:, source]).mean(1, keepdim=True)
        return score(summary + decoder(ids[:, target]), ids[:, 1:])

    return train(nn.ModuleList([Attending(is_causal=False), Attending()]), loss=loss)
