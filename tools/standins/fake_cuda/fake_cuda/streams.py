"""Streams and events. All work is done at once, so a race between streams cannot show."""

import contextlib
import functools
import threading
import time

import torch

from fake_cuda.backend import do_nothing, index_of, note_sync, replace

# The compiler checks the classes' bases on these releases.
_bases = torch._streambase if torch.__version__ < "2.6" else None
_chosen = threading.local()  # each thread's current stream, by the name of the device


class Event(_bases._EventBase if _bases else object):
    def __init__(self, enable_timing=False, blocking=False, interprocess=False):
        self.recorded_at = None

    def record(self, stream=None):
        self.recorded_at = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.recorded_at - self.recorded_at)

    def query(self):
        return True

    def synchronize(self):
        note_sync()

    wait = do_nothing


class Stream(_bases._StreamBase if _bases else object):
    def __init__(self, device=None, priority=0):
        self.device, self.priority = torch.device("cuda", index_of(device)), priority
        self.device_index, self.cuda_stream = self.device.index, id(self)
        self._entered = []

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def __enter__(self):
        self._entered.append(stream(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *error):
        return self._entered.pop().__exit__(*error)

    __eq__, __hash__ = object.__eq__, object.__hash__
    query, synchronize = Event.query, Event.synchronize
    wait_stream = wait_event = do_nothing


_default_of = functools.cache(Stream)


def default_stream(device=None):
    return _default_of(index_of(device))


def current_stream(device=None):
    return getattr(_chosen, f"cuda:{index_of(device)}", None) or default_stream(device)


def set_stream(chosen):
    if chosen is not None:
        torch.cuda.set_device(chosen.device)
        setattr(_chosen, str(chosen.device), chosen)


class stream(contextlib.ExitStack):
    """As torch's, it may be entered again and again."""

    def __init__(self, chosen):
        super().__init__()
        self.chosen = chosen

    def __enter__(self):
        if self.chosen is not None:
            self.callback(set_stream, current_stream())
            self.callback(set_stream, current_stream(self.chosen.device))
            set_stream(self.chosen)


def install():
    replace(
        Stream=Stream,
        Event=Event,
        stream=stream,
        set_stream=set_stream,
        current_stream=current_stream,
        default_stream=default_stream,
        synchronize=lambda device=None: note_sync(),
        is_current_stream_capturing=lambda: False,
    )
    torch.Tensor.record_stream = do_nothing  # it takes only torch's own streams
