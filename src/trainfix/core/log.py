"""The level of trainfix's logger, and its lines below a warning."""

from __future__ import annotations


def set_level(level: int) -> None:
    import logging

    logging.getLogger("trainfix").setLevel(level)


def say(level: int, message: str) -> None:
    """Shown unless the `trainfix` logger's own level hides it, even where logging is not set up."""
    import logging

    logger = logging.getLogger("trainfix")
    if logger.level > level or logger.manager.disable >= level:
        return
    record = logger.makeRecord(logger.name, level, __file__, 0, "trainfix: %s", (message,), None)
    if logger.hasHandlers():
        logger.handle(record)
    elif logging.lastResort and not logger.disabled:  # the logger would give it only warnings
        logging.lastResort.handle(record)
