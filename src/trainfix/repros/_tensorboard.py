"""Log through a SummaryWriter, torch's or tensorboardX's, and read back what reached the disk."""

from __future__ import annotations

import importlib.util
import io
import struct
from functools import partial
from pathlib import Path
from typing import Any, Callable

from trainfix.repros._precision import TYPES, exactly, has, require_equal, samples
from trainfix.repros.kit.reproducer import Rank, Reproducer

Library = Callable[[], Any]  # imports the library, and gives its SummaryWriter and Event classes


def add_cases(repro: Reproducer, library: Library) -> None:
    for kind in filter(has, TYPES):
        healthy = kind in ("fp16", "float32")
        repro.case(kind, healthy=healthy)(partial(log_and_read, library=library, kind=kind))


def log_and_read(rank: Rank, library: Library, kind: str) -> list[float]:
    writer_class, event_class = library()
    with_image = importlib.util.find_spec("PIL") is not None
    sums = []
    for number, values in enumerate(samples(kind)):
        folder = rank.scratch / str(number)
        want = exactly(values)
        pixels = (values[-12:].float() > 0).float().to(values.dtype).view(3, 2, 2)
        with writer_class(str(folder)) as writer:
            writer.add_scalar("scalar", values[-1], 0)
            writer.add_histogram("histogram", values, 0)
            writer.add_embedding(values[-8:].view(2, 4))
            if with_image:
                writer.add_image("image", pixels, 0)
        logged = _summaries(folder, event_class)
        require_equal("the scalar", logged["scalar"].simple_value, want[-1])
        histogram = logged["histogram"].histo
        for name, statistic in (("min", want.min()), ("max", want.max()), ("sum", want.sum())):
            require_equal(f"the histogram's {name}", getattr(histogram, name), statistic)
        require_equal("the histogram's total", sum(histogram.bucket), len(want), tolerance=0)
        embedding = next(folder.glob("*/*/tensors.tsv")).read_text().split()
        require_equal("the embedding", [float(word) for word in embedding], want[-8:])
        if with_image:
            want_pixels = exactly(pixels).transpose(1, 2, 0) * 255
            require_equal("a pixel", _pixels(logged["image"]), want_pixels)
        sums.append(histogram.sum)
    return sums


def _summaries(folder: Path, event_class: Any) -> dict[str, Any]:
    """Each record is an 8-byte length, a 4-byte checksum, the event, and another checksum."""
    records = io.BytesIO(next(folder.glob("events.*")).read_bytes())
    found = {}
    for header in iter(lambda: records.read(12), b""):
        event = records.read(struct.unpack("<Q", header[:8])[0] + 4)[:-4]
        found.update({value.tag: value for value in event_class.FromString(event).summary.value})
    return found


def _pixels(summary: Any) -> list[int]:
    from PIL import Image

    return list(Image.open(io.BytesIO(summary.image.encoded_image_string)).tobytes())
