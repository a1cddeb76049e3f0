"""Give every rank the root's optimizer state. Shared by the Horovod and BytePS patches.

Its modules import torch, so a patch imports them only inside its fix.
"""
