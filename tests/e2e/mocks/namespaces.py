"""Holds two network namespaces, "host" and "world", and makes sockets in them for tests/e2e/world.py.

It runs in new user, network and mount namespaces. Its argument is the folder that becomes /etc
there, and its stdin is a socket: a line of "PLACE FAMILY TYPE" is answered with a descriptor.
"""

import ctypes
import os
import socket
import subprocess
import sys

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def call(function, *arguments):
    if function(*arguments):
        raise OSError(ctypes.get_errno(), function.__name__)


def ip(commands, **options):
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True, **options)


def main():
    places = {"host": os.open("/proc/self/ns/net", os.O_RDONLY)}
    call(libc.unshare, CLONE_NEWNET)
    places["world"] = os.open("/proc/self/ns/net", os.O_RDONLY)
    # tinyvm refuses on-link addresses and the ranges set aside for tests, so the mocks have
    # public ones behind a gateway. Neither namespace has a route to anything but the other.
    ip(f"""link add in type veth peer name out netns /proc/self/fd/{places["host"]}
           link set lo up
           link set in up
           address add 192.168.77.2/30 dev in
           address add 2001:db8::2/64 dev in nodad
           address add 11.0.0.1/24 dev lo
           """.rstrip(), pass_fds=[places["host"]])
    call(libc.setns, places["host"], CLONE_NEWNET)
    ip(f"""link set lo up
           link set out up
           address add 192.168.77.1/30 dev out
           address add 2001:db8::1/64 dev out nodad
           address add 11.0.1.1/32 dev lo
           route add 11.0.0.0/24 via 192.168.77.2
           tuntap add tap0 mode tap user {os.getuid()}
           address add 192.168.78.1/24 dev tap0
           link set tap0 up
           tuntap add jumbo0 mode tap user {os.getuid()}
           address add 192.168.79.1/24 dev jumbo0
           link set jumbo0 mtu 9000 up""")
    subprocess.run(["mount", "--bind", sys.argv[1], "/etc"], check=True)
    channel = socket.socket(fileno=0)
    for line in channel.makefile():
        place, family, kind = line.split()
        call(libc.setns, places[place], CLONE_NEWNET)
        with socket.socket(int(family), int(kind)) as made:
            call(libc.setns, places["host"], CLONE_NEWNET)
            socket.send_fds(channel, [b"."], [made.fileno()])


if __name__ == "__main__":
    main()
