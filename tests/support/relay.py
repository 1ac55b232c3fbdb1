"""A TCP relay on loopback, to put between a runner and its hub. It can freeze, cut and throttle what it carries."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from gatepost.daemon.runner.enrolment import move_hub


class Relay:
    def __init__(self, url, bytes_a_second=None):
        self._target, self._rate = ("127.0.0.1", urlsplit(url).port), bytes_a_second
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.refusing = False
        self._sockets, self._frozen = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def carry(self, device):
        """Makes a device reach its hub through this relay."""
        device.runner.stop()
        move_hub(device.home, self.url)
        device.runner.start()
        device.wait_connected()
        return self

    def freeze(self, to_hub=True, to_device=True):
        """The open connections silently lose all that is sent from now on, and stay open."""
        for near, far in self._sockets:
            self._frozen |= {side for side, frozen in ((near, to_hub), (far, to_device)) if frozen}

    def cut(self):
        while self._sockets:
            for side in self._sockets.pop():
                with suppress(OSError):
                    side.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    self._admit(near)
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets.append((near, far))
                for source, sink in (near, far), (far, near):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _admit(self, near):
        if self.refusing:
            raise ConnectionRefusedError

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(16384):
                if source not in self._frozen:
                    time.sleep(len(data) / self._rate if self._rate else 0)
                    sink.sendall(data)
        if source not in self._frozen:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)


class Proxy(Relay):
    """An HTTP proxy whose every tunnel leads to `url`. `asked` has the host and port that each one named."""

    def __init__(self, url):
        self.asked = []
        super().__init__(url)

    def _admit(self, near):
        super()._admit(near)
        with near.makefile("rb") as request:
            method, authority, _ = request.readline().decode().split()
            while request.readline().strip():
                pass
        assert method == "CONNECT"
        self.asked.append(authority)
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
