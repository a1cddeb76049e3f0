"""Route tokens to three experts of four, and compare with the rule written out."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _eager
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

TOKENS, EXPERTS, K = 16, 4, 3


def route(rank: Rank, room: int, offset: float, masked: bool = False) -> str:
    from deepspeed.moe.sharded_moe import topkgating

    _eager.never_compile()
    logits = torch.randn(TOKENS, EXPERTS, generator=torch.Generator().manual_seed(0)) + offset
    if masked:  # one token is left with fewer experts than it chooses
        logits[0, :2] = -1e9
    ours, theirs = (logits.clone().requires_grad_() for _ in range(2))
    got = topkgating(placed(theirs), K, 0.1, room)[1].sum(dim=2).cpu()

    shares, kept = ours.softmax(dim=1), torch.zeros(TOKENS, EXPERTS)
    choices = shares.topk(K, dim=1).indices.tolist()
    for expert in range(EXPERTS):
        takers = [token for token in range(TOKENS) if expert in choices[token]]
        takers.sort(key=shares[:, expert].tolist().__getitem__, reverse=True)
        kept[takers[:room], expert] = 1
    want = shares * kept / (shares * kept).sum(dim=1, keepdim=True).clamp(min=1e-7)

    results = []
    for routed, leaf in ((got, theirs), (want, ours)):
        (gradient,) = torch.autograd.grad(routed.pow(2).sum(), leaf)
        results.append({"the routing": routed.detach(), "its gradient": gradient})
    training.require_close(results[0], results[1], 1e-5)
    return training.digest(results[0])


repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.15.0"))
case("negative logits, and room for all")(partial(route, room=15, offset=-3))
case("masked experts")(partial(route, room=15, offset=-3, masked=True))
case("too little room")(partial(route, room=8, offset=5))
case("positive logits, and room for all", healthy=True)(partial(route, room=15, offset=5))
