"""A name server that records every query, and the bits of the DNS format that tests need."""

import socket
import struct
from socketserver import BaseRequestHandler, StreamRequestHandler

from mocks.base import TcpMock, UdpMock

A, TXT, AAAA, SRV = 1, 16, 28, 33
SERVFAIL, NXDOMAIN = 2, 3
TRUNCATED = 0x200
UDP_MAX_BYTES = 512


def encode_name(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def make_query(name, kind):
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + encode_name(name) + struct.pack("!2H", kind, 1)


def with_length(message):
    return struct.pack("!H", len(message)) + message


def read_answer(query, answer):
    """Returns the flags and each record's data. Records must name the question by a pointer."""
    _, flags, _, count = struct.unpack_from("!4H", answer)
    records, at = [], len(query)
    for _ in range(count):
        size, = struct.unpack_from("!H", answer, at + 10)
        records.append(answer[at + 12:at + 12 + size])
        at += 12 + size
    return flags, records


def addresses(*texts):
    """The records of a name that has these addresses."""
    return {A: [socket.inet_aton(text) for text in texts if ":" not in text],
            AAAA: [socket.inet_pton(socket.AF_INET6, text) for text in texts if ":" in text]}


class OverUdp(BaseRequestHandler):
    def handle(self):
        query, channel = self.request
        channel.sendto(self.server.resolver.answer(query, UDP_MAX_BYTES), self.client_address)


class OverTcp(StreamRequestHandler):
    def handle(self):
        while length := self.rfile.read(2):
            query = self.rfile.read(int.from_bytes(length, "big"))
            self.wfile.write(with_length(self.server.resolver.answer(query, 65535)))


class Resolver:
    """`names` maps a name to its records' data by type. `seen` lists the names asked for."""

    def __init__(self, datagram_socket, stream_socket):
        self.names, self.seen = {}, []
        # The default has no room for the queries of 200 connections at once, and a lost one is waited for.
        datagram_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        UdpMock(datagram_socket, OverUdp).resolver = self
        TcpMock(stream_socket, OverTcp).resolver = self

    def answer(self, query, max_bytes):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode("latin-1"))
            at += 1 + length
        name, (kind,) = ".".join(labels).lower(), struct.unpack_from("!H", query, at + 1)
        self.seen.append(name)
        flags = 0x8180 | (0 if name in self.names else NXDOMAIN)
        records = [struct.pack("!3HI", 0xC00C, kind, 1, 0) + with_length(data)
                   for data in self.names.get(name, {}).get(kind, [])]
        if at + 5 + sum(map(len, records)) > max_bytes:
            flags, records = flags | TRUNCATED, []
        header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return header + query[12:at + 5] + b"".join(records)
