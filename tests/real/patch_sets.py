"""For cases that change the set of patches in one process."""

import logging

import trainfix
from trainfix.core import notices

TODAY, OLD = "today's", "0.4.0"


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []
        logging.getLogger("trainfix").addHandler(self)

    def emit(self, record):
        self.lines.append(record.getMessage())


def select(patches):
    trainfix.revert()
    notices.forget()
    trainfix.apply(defaults=None if patches == TODAY else OLD)
