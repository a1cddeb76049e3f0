__version__ = "1.2.0"


def mean(values):
    return sum(values) // len(values)
