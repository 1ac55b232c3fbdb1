"""A provider that tries each action in its argument, and prints what became of it."""

import json
import os
import socket
import sys
from pathlib import Path


def near(address):
    if address.startswith("/"):
        os.chdir(os.path.dirname(address))
    return os.path.basename(address)


def own_socket():
    os.chdir(os.environ["TMPDIR"])
    server = socket.socket(socket.AF_UNIX)
    server.bind(f"own-{os.urandom(4).hex()}")
    server.listen()
    socket.socket(socket.AF_UNIX).connect(server.getsockname())


ACTIONS = {
    "read": lambda path: Path(path).read_bytes(),
    "open": lambda path: open(path, "r+b").close(),
    "list": os.listdir,
    "write": lambda path: Path(os.path.expandvars(path)).write_text("written"),
    "mkdir": os.makedirs,
    "rename": os.rename,
    "link": os.link,
    "signal": lambda pid: os.kill(pid, 0),
    "connect": lambda address: socket.socket(socket.AF_UNIX).connect(near(address)),
    "datagram": lambda address: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", near(address)),
    "tcp": lambda port: socket.socket().connect(("127.0.0.1", port)),
    "udp": lambda port: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", port)),
    "pair": socket.socketpair,
    "own socket": own_socket,
}


def attempt(name, *arguments):
    try:
        ACTIONS[name](*arguments)
    except OSError as error:
        return str(error)
    return None


print(json.dumps([attempt(*action) for action in json.loads(sys.argv[1])]))
