"""A next-token loss scores no padding, scores each text's end, and cannot see what it predicts."""

from __future__ import annotations

from trainfix.checking.events import Batch, ForwardPass, Texts
from trainfix.checking.kinds import Mistake
from trainfix.checking.rules.rule import Rule, judges
from trainfix.checking.rules.trace import JobTrace

FEWEST_ROWS, FEWEST_ENDINGS = 4, 3
NOISE = 1e-3  # an FFT's rounding reaches every position


@judges("labels", place=10)
def judge(trace: JobTrace, rule: Rule) -> None:
    for process in trace.processes:
        seen = [
            (before + 1, texts)
            for before, run in process.numbered(ForwardPass)
            for texts in run.texts
        ]
        batches = [batch for _, batch in process.numbered(Batch) if batch.is_trained_on]
        if not seen:
            rule.cannot_tell("no labels were seen to be the next tokens of an embedding's input")
            continue
        _judge_sight(seen, process.rank, rule)
        padded = _padded(seen)
        if padded:
            _judge_padding(
                padded, sum(texts.scored for _, texts in seen), batches, process.rank, rule
            )
            _judge_endings(padded, batches, process.rank, rule)
        else:
            rule.cannot_tell("no padding was seen")


def _padded(seen: list[tuple[int, Texts]]) -> list[tuple[int, Texts]]:
    """Padding is one token, in most passes that have runs. A text's own runs are of any token."""
    tokens = [texts.pad_token for _, texts in seen if texts.pad_token is not None]
    pad = max(tokens, key=tokens.count, default=None)
    is_usual = tokens.count(pad or 0) >= max(0.9 * len(tokens), min(len(seen), 2))
    return [(step, texts) for step, texts in seen if texts.pad_token == pad] if is_usual else []


def _judge_padding(
    padded: list[tuple[int, Texts]], scored: int, batches: list[Batch], rank: int, rule: Rule
) -> None:
    step, first = padded[0]
    is_declared = first.is_declared or any(batch.pad_token == first.pad_token for batch in batches)
    size = sum(texts.scored_padding for _, texts in padded) / scored
    if not is_declared and any(texts.is_also_text for _, texts in padded):
        rule.cannot_tell("rows end in runs of a token that may be no padding")
    elif size:
        rule.breaks(
            Mistake.PADDING_SCORED,
            f"{size:.1%} of the labels that are scored are padding (token {first.pad_token}).",
            "The labels are a copy of the padded inputs. Set them to -100 at the padding, or pass "
            "ignore_index.",
            *(step, [rank]),
            size=size,
            is_sure=is_declared,
        )
    else:
        rule.holds("padding is not scored")


def _judge_endings(
    padded: list[tuple[int, Texts]], batches: list[Batch], rank: int, rule: Rule
) -> None:
    step, first = padded[0]
    endings = [label for _, texts in padded for label in texts.last_labels]
    is_masked = not any(texts.scores_pad_token for _, texts in padded)
    is_eos = any(
        batch.pad_token == first.pad_token and batch.ends_in_pad_token for batch in batches
    )
    if len(endings) >= FEWEST_ROWS and len(set(endings)) == 1:
        rule.holds("a token that ends each text is scored")
    elif is_eos and is_masked and len(set(endings)) >= FEWEST_ENDINGS:
        rule.breaks(
            Mistake.EOS_UNSCORED,
            f"Texts end in token {first.pad_token}, and it is never scored, so the model does not "
            "learn to stop.",
            "The EOS token also pads, and labels are masked by token. Mask them by the attention "
            "mask, or pad with another token.",
            *(step, [rank]),
        )
    else:
        rule.cannot_tell("it is not known which token ends a text")


def _judge_sight(seen: list[tuple[int, Texts]], rank: int, rule: Rule) -> None:
    leaks = [texts.leak for _, texts in seen if texts.leak is not None]
    is_fed = all(texts.is_fed_labels for _, texts in seen)
    if is_fed or (leaks and all(leak > NOISE for leak in leaks)):
        rule.breaks(
            Mistake.SEES_LABELS,
            "The model can see the token that it predicts.",
            "The decoder is given the labels, and not the tokens before them."
            if is_fed
            else "The causal mask is missing, or a layer mixes in later positions. An autoencoder "
            "does that on purpose.",
            *(seen[0][0], [rank]),
            is_sure=False,
        )
    elif leaks and all(leak <= NOISE for leak in leaks):
        rule.holds("the loss does not depend on the last token that it predicts")
    else:
        rule.cannot_tell("it is not known whether the model sees later tokens")
