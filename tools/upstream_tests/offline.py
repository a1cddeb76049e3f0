"""Keep other people's tests from downloading their data sets and models."""

from __future__ import annotations

import socket
from typing import Any

OWN_NAMES = (None, "", "localhost", "127.0.0.1", "::1", socket.gethostname())


def refuse_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. It sees neither compiled code's sockets nor another interpreter's."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in OWN_NAMES:
        raise ConnectionRefusedError(f"these tests run offline, and one asked for {host}")
