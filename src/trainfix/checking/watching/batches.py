"""What is noted of a batch's contents: checksums, and the token that its attention mask hides."""

from __future__ import annotations

import struct
import zlib
from typing import Any, Callable, Iterator, Mapping

import torch

from trainfix.checking.events import Batch
from trainfix.checking.watching.sampling import Sample, Sampler

_MOST_PARTS, _SUMMED = 4, 256
_SAMPLED_TYPES = (torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8)


def tensors_in(batch: Any) -> Iterator[Any]:
    if type(batch) is torch.Tensor:
        if batch.layout == torch.strided and batch.dtype in _SAMPLED_TYPES:
            yield batch
    elif isinstance(batch, (Mapping, list, tuple)):
        for part in list(batch.values() if isinstance(batch, Mapping) else batch)[:_MOST_PARTS]:
            yield from tensors_in(part)


def sample_contents(batch: Any, sampler: Sampler) -> Callable[[Batch], None]:
    """What it returns fills in the event, once the samples are read."""
    samples = [sampler.spread(tensor, _SUMMED) for tensor in tensors_in(batch)]
    padding = _padding(batch, sampler) if isinstance(batch, Mapping) else None

    def fill(event: Batch) -> None:
        packed = (struct.pack(f"{len(sample.values)}d", *sample.values) for sample in samples)
        event.checksums = list(map(zlib.crc32, packed))
        if padding and padding.values[0] >= 0 and not padding.values[1]:
            event.pad_token = int(padding.values[0])
            event.ends_in_pad_token = bool(padding.values[2])

    return fill


def _padding(batch: Mapping[Any, Any], sampler: Sampler) -> Sample | None:
    """The largest hidden token, how many hidden ones differ, and how many texts end in it."""
    if "input_ids" not in batch or "attention_mask" not in batch:
        return None
    ids, mask = batch["input_ids"], batch["attention_mask"]
    if type(ids) is not torch.Tensor or type(mask) is not torch.Tensor or ids.dtype != torch.int64:
        return None
    if ids.dim() != 2 or not ids.numel() or (ids.shape, ids.device) != (mask.shape, mask.device):
        return None
    hidden = mask == 0
    pad = ids.masked_fill(~hidden, -1).max()
    ends = (ids == pad)[:, :-1] & ~hidden[:, :-1] & hidden[:, 1:]
    return sampler.keep(torch.stack([pad, (hidden & (ids != pad)).sum(), ends.sum()]))
