from __future__ import annotations

import contextlib
from typing import Iterator

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

AGENT = "deepspeed.elasticity.elastic_agent"

patch = Patch(
    "deepspeed-import-torch-elastic",
    summary="`import deepspeed` fails on torch 2.4 and later",
    symptoms=[CRASH],
    cause="DeepSpeed's elastic agent imports `log` and `_get_socket_with_port` from torch's, "
    "which no longer has them.",
    fix="Gives torch's agent their successors while that one DeepSpeed module is imported, and "
    "then takes them back.",
    affects=releases("deepspeed", since="0.10.1", fixed="0.14.4") & releases("torch", since="2.4"),
    meets=common("any import of deepspeed"),
    default_since="0.1.0",
    traceback=Traceback(through=r"deepspeed/|from 'torch\.distributed\.elastic"),
    errors=["cannot import name 'log' from", "cannot import name '_get_socket_with_port' from"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/5337"],
    needs=["deepspeed-import-numpy-bufsize", "deepspeed-import-torch-six"],
    limits="trainfix must be on before `import deepspeed`. The launcher's "
    "`--elastic_training` uses more of the old agent, and is not repaired.",
    fingerprint=Fingerprint(
        f"{AGENT}:DSElasticAgent._set_master_addr_port", digests=["9b9aff678d87", "80601061d84c"]
    ),
)


@patch.around_import(AGENT)
def supply_the_old_names() -> Iterator[None]:
    from torch.distributed.elastic.agent.server import api
    from torch.distributed.elastic.utils import distributed, logging

    successors = {
        "log": logging.get_logger(api.__name__),
        "_get_socket_with_port": distributed.get_socket_with_port,
    }
    with contextlib.ExitStack() as overrides:
        for name in successors.keys() - vars(api).keys():
            patch.trigger()
            overrides.enter_context(override_name(vars(api), name, successors[name]))
        yield
