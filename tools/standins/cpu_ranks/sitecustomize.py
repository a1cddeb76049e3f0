"""Let accelerate take CPU ranks for devices. Without a GPU its newer releases count one process."""

import os

import wrapt


@wrapt.when_imported("accelerate.state")
def _install(state):
    choose = getattr(state.PartialState, "_prepare_backend", None)

    def fall_back_to_gloo(*args, **kwargs):
        backend, kind = choose(*args, **kwargs)
        if backend is None and "LOCAL_RANK" in os.environ:
            return "gloo", state.DistributedType.MULTI_CPU
        return backend, kind

    if choose is not None:
        state.PartialState._prepare_backend = fall_back_to_gloo
