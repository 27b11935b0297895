#!/usr/bin/env python3
"""A name server that records every query: egress_resolver.py ADDRESS NAME=IPV4[,IPV4]..."""

import socket
import socketserver
import struct
import sys

from egress_base import UdpMock

TYPE_A = b"\0\1"
NXDOMAIN = 3


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, channel = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode("latin-1"))
            at += 1 + length
        name = ".".join(labels).lower()
        self.server.record(event="query", name=name)
        known = self.server.names.get(name)
        addresses = known.split(",") if known and query[at + 1:at + 3] == TYPE_A else []
        header = struct.pack("!5H", 0x8180 | (0 if known else NXDOMAIN), 1, len(addresses), 0, 0)
        records = b"".join(struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
                           for address in addresses)
        channel.sendto(query[:2] + header + query[12:at + 5] + records, self.client_address)


class Resolver(UdpMock):
    def __init__(self, address, names):
        super().__init__((address, 53), Handler)
        self.names = names


if __name__ == "__main__":
    Resolver(sys.argv[1], dict(pair.split("=") for pair in sys.argv[2:])).main()
