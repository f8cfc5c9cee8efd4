"""A command in the sandbox reaches its own sockets and processes, and no others."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.capture.helpers import is_running
from tests.sandbox.support import inside

SEND = """
import socket, sys
family, kind, address, how = eval(sys.argv[1])
client = socket.socket(family, kind)
if how == "connect":
    client.connect(address), client.send(b"loss")
elif how == "sendto":
    client.sendto(b"loss", address)
else:
    client.sendmsg([b"loss"], [], 0, address)
"""
WAYS = [
    (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0), "connect"),
    (socket.AF_INET, socket.SOCK_STREAM, ("0.0.0.0", 0), "connect"),
    *((socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0), how) for how in ("connect", "sendto", "sendmsg")),
    (socket.AF_UNIX, socket.SOCK_STREAM, "tracker", "connect"),
    (socket.AF_UNIX, socket.SOCK_DGRAM, "", "sendto"),  # the kernel chooses an abstract name
]


def received(server):
    try:
        return (server.accept()[0] if server.type == socket.SOCK_STREAM else server).recv(9)
    except BlockingIOError:
        return None


@pytest.mark.parametrize(("family", "kind", "address", "how"), WAYS)
def test_a_server_outside_gets_nothing_until_the_flag_that_is_named(family, kind, address, how):
    Path("send.py").write_text(SEND)
    with socket.socket(family, kind) as server:
        server.bind(address)
        server.setblocking(False)
        if kind == socket.SOCK_STREAM:
            server.listen()
        script = f'{sys.executable} send.py "{(int(family), int(kind), server.getsockname(), how)}"'
        ran = inside(script)
        assert (ran.status, received(server)) == (1, None)
        assert "--allow-network" in ran.withheld[0] and "--allow-network" in ran.output
        assert (inside(script, allow_network=True).status, received(server)) == (0, b"loss")


def test_its_own_processes_meet_even_if_the_client_is_there_first():
    Path("meet.py").write_text(
        "import os, socket\n"
        "server = socket.socket(); server.bind(('', 0)); address = 'localhost', server.getsockname()[1]\n"
        "print(socket.socket().connect_ex(address), flush=True); server.listen()\n"
        "if not os.fork():\n    socket.create_connection(address).send(b'rank 1')\n"
        "else:\n    print(server.accept()[0].recv(9))\n"
    )
    assert inside(f"{sys.executable} meet.py") == (0, "111\nb'rank 1'\n", [])


def test_only_its_own_processes_get_its_signals():
    with subprocess.Popen(["sleep", "300"]) as real_run:
        try:
            ran = inside(
                f"sleep 300 & kill $!; kill -0 {real_run.pid}; ! kill -9 {real_run.pid} 2> /dev/null"
            )
            assert ran == (0, "", [f"signals to other processes were not sent: sleep ({real_run.pid})"])
            assert real_run.poll() is None
        finally:
            real_run.kill()


def test_nothing_outlives_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ran = inside("(env -i setsid sleep 300 > /dev/null 2>&1 & echo $! $LD_PRELOAD); mkdir -m 0 locked")
    pid, library = ran.output.split()
    scratch = Path(library.partition(":")[0]).parent
    assert not is_running(int(pid))
    assert not scratch.exists() and not Path("/dev/shm", scratch.name).exists()
