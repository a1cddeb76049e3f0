"""The examples of torch's table, by the topics of its rows."""

from trainfix.patches.torch.changed_interface import patch
from trainfix.repros.changes import Examples

examples = Examples(patch)
