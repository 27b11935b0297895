"""Runs the real tinyvm-net and tinyvm-broker between three network namespaces, with no VM.

The process's own namespace is the host. "guest" has a TAP device in place of virtio-net, and
"world" has the mocks. All are new, and none has a route to anything else.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

LIBEXEC = Path(os.environ.get("TINYVM_LIBEXEC")
               or Path(__file__).resolve().parents[3] / "build/libexec/tinyvm")
# The guest's name server. The host's mock has the same address, so one resolv.conf serves both.
RESOLVER = "10.0.2.3"
# Ranges set aside for tests would be refused as not public.
WORLD = "11.0.0"

TUNSETIFF, TUNSETVNETHDRSZ = 0x400454CA, 0x400454D8
TAP_WITH_VIRTIO_HEADER = 0x0002 | 0x1000 | 0x4000


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def isolate():
    """Starts the program again in namespaces of its own."""
    if os.environ.get("EGRESS_RIG_PID") != str(os.getpid()):
        os.environ["EGRESS_RIG_PID"] = str(os.getpid())
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", "--mount", sys.executable,
                              "-B", *sys.argv])


def build_networks():
    assert os.environ.get("EGRESS_RIG_PID") == str(os.getpid()), "call isolate() first"
    shell(f"""
        PATH=$PATH:/usr/sbin
        mount -t tmpfs none /run
        echo nameserver {RESOLVER} >/run/mock-resolv.conf
        real=$(realpath -m /etc/resolv.conf)
        [ -e "$real" ] || install -D /dev/null "$real"
        mount --bind /run/mock-resolv.conf "$real"
        ip netns add guest; ip netns add world
        ip link set lo up; ip address add {RESOLVER}/32 dev lo
        ip link add out type veth peer name in netns world
        ip address add 192.168.77.1/30 dev out; ip link set out up
        ip route add {WORLD}.0/24 via 192.168.77.2
        ip -n world address add 192.168.77.2/30 dev in; ip -n world link set in up
        ip -n world link set lo up; ip -n world address add {WORLD}.1/24 dev lo
    """)


@contextlib.contextmanager
def inside(name):
    """Sockets and processes that this thread makes meanwhile belong to that namespace."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{name}") as there:
        if setns(there.fileno(), 0):
            raise OSError(f"cannot enter {name}")
        try:
            yield
        finally:
            setns(home.fileno(), 0)


def spawn(program, arguments, files):
    """Gives the program the files as descriptors 3 and up."""
    copies = [fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 100) for file in files]
    moves = [(os.POSIX_SPAWN_DUP2, copy, 3 + i) for i, copy in enumerate(copies)]
    pid = os.posix_spawn(LIBEXEC / program, [program, *arguments], {}, file_actions=moves)
    for copy in copies:
        os.close(copy)
    return pid


def packet_pair():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Sandbox:
    """Plays the keeper, as common/broker_proto.h describes it."""

    def __init__(self, arguments, values, state):
        self.environment, self.ca, self.log, self.hints = {}, "", [], []
        self.control, far_control = packet_pair()
        self.frames, far_frames = packet_pair()
        net_end, broker_end = packet_pair()
        near_values, far_values = socket.socketpair()
        with far_control, far_frames, net_end, broker_end, far_values, open(state, "a"):
            with near_values:
                near_values.sendall("".join(f"{k}={v}\0" for k, v in values.items()).encode())
            with open(state, "r+b") as file:
                self.broker = spawn("tinyvm-broker", arguments,
                                    [far_control, broker_end, far_values, file])
            self.error = self.await_answer()
            mode = "--secrets" if "--public" in arguments else "--allow-list"
            self.net = None if self.error else spawn("tinyvm-net", [mode], [far_frames, net_end])
        self.pump = threading.Thread(target=self.move_frames, args=[self.make_tap()])
        self.pump.start()

    @staticmethod
    def make_tap():
        with inside("guest"):
            tap = os.open("/dev/net/tun", os.O_RDWR)
            fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"eth0", TAP_WITH_VIRTIO_HEADER))
            fcntl.ioctl(tap, TUNSETVNETHDRSZ, struct.pack("i", 12))
            shell("""PATH=$PATH:/usr/sbin
                     ip link set eth0 mtu 65520 up; ip address add 10.0.2.15/24 dev eth0
                     ip route add default via 10.0.2.2""")
        return tap

    def move_frames(self, tap):
        with contextlib.suppress(OSError):
            while True:
                ready = select.select([tap, self.frames], [], [])[0]
                if tap in ready:
                    self.frames.send(os.read(tap, 70000))
                if self.frames in ready:
                    if not (frame := self.frames.recv(70000)):
                        break
                    os.write(tap, frame)
        os.close(tap)

    def await_answer(self):
        """Takes messages up to the next answer, and returns its error text, if any."""
        while message := self.control.recv(2048).decode():
            kind, text = message[0], message[1:]
            if kind in "KE":
                return text
            if kind == "V":
                self.environment.update([text.split("=")])
            elif kind == "C":
                self.ca = text
            else:
                (self.log if kind == "L" else self.hints).append(text)
        return "the broker has stopped"

    def allow(self, rule):
        self.control.send(b"A" + rule.encode())
        return self.await_answer()

    def decisions(self):
        """The log so far, without its times. An empty rule does nothing but get an answer."""
        self.allow("")
        return [line.split(" ", 1)[1] for line in self.log]

    def close(self):
        """Returns the wait status of each program."""
        self.frames.shutdown(socket.SHUT_RDWR)
        self.pump.join()
        statuses = [os.waitpid(pid, 0)[1] for pid in (self.net, self.broker) if pid]
        self.frames.close()
        self.control.close()
        return statuses
