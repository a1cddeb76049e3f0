"""A generator of random numbers for each device. torch.cuda's functions find them by themselves."""

import torch

from fake_cuda.backend import operators

MOST_DEVICES = 4  # as in native/devices.h


class Generator:
    def __init__(self, index):
        self.device = torch.device("cuda", index)

    def get_state(self):
        return operators.rng_state(self.device.index)

    def set_state(self, state):
        operators.set_rng_state(self.device.index, state)

    def manual_seed(self, seed):
        """One seed gives other numbers on a GPU than on the CPU."""
        self.set_state(torch.Generator().manual_seed(seed ^ 1 << 31).get_state())
        return self

    def seed(self):
        self.manual_seed(torch.Generator().seed())

    def initial_seed(self):
        return torch.Generator().set_state(self.get_state()).initial_seed() ^ 1 << 31


def install():
    torch.cuda.default_generators = tuple(map(Generator, range(MOST_DEVICES)))
