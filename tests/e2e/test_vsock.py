"""The user's own vsock streams: CONNECT on the control socket, and the guest's calls to <socket>_N."""

import itertools
import os
import random
import select
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

from harness import PATIENCE, Case, scaled, wait_until

MIB = 1 << 20
PORTS = itertools.count(5000)


def receive_all(stream):
    return b"".join(iter(lambda: stream.recv(MIB), b""))


def send_random(stream, write_sizes):
    """Returns the count and checksum of what it sent."""
    block, count, checksum = random.randbytes(2 * MIB), 0, 0
    for size in write_sizes:
        at = random.randrange(MIB)
        stream.sendall(data := block[at:at + size])
        count, checksum = count + size, zlib.crc32(data, checksum)
    stream.shutdown(socket.SHUT_WR)
    return count, checksum


def receive_checksum(stream):
    count = checksum = 0
    while data := stream.recv(MIB):
        count, checksum = count + len(data), zlib.crc32(data, checksum)
    return count, checksum


def is_resting(pid):
    """Whether the main thread, which moves the bytes, sleeps through a while without using the CPU."""
    def state():
        with open(f"/proc/{pid}/task/{pid}/stat") as stat:
            fields = stat.read().rpartition(")")[2].split()
        return fields[0], fields[11], fields[12]

    before = state()
    time.sleep(0.3)
    return before[0] == "S" and state() == before


class Streams:
    """What holds whichever side opens the connection."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox()
        cls.facts = cls.inspect(cls.name)
        # The whole path may be longer than a socket's address can be.
        folder, name = os.path.split(cls.facts["socket"])
        folder_fd = os.open(folder, os.O_PATH)
        cls.addClassCleanup(os.close, folder_fd)
        cls.socket_path = f"/proc/self/fd/{folder_fd}/{name}"

    def new_socket(self):
        stream = self.closed_at_end(socket.socket(socket.AF_UNIX))
        stream.settimeout(PATIENCE)
        return stream

    def start_peer(self, side, port, role):
        return self.spawn("exec", self.name, "--", "vsock_peer", side, str(port), role)

    def assert_echoes(self, write_sizes, before_reading=lambda stream: None):
        stream, peer = self.open("echo")
        with ThreadPoolExecutor() as pool:
            sent = pool.submit(send_random, stream, write_sizes)
            before_reading(stream)
            self.assertEqual(receive_checksum(stream), sent.result())
        self.assertEqual(peer.wait(PATIENCE), 0)

    def test_an_echo_of_tiny_and_huge_writes_survives_a_reader_that_stops(self):
        def stop_reading(stream):
            wait_until(lambda: select.select([stream], [stream], [], 0)[:2] == ([stream], []), "the stream to fill")
            wait_until(lambda: is_resting(self.facts["pids"]["monitor"]), "the monitor to rest")
            self.assertEqual(self.sh(self.name, "echo alive").stdout, b"alive\n")
            time.sleep(scaled(0, 5))

        self.assert_echoes([1] * scaled(500, 100000) + [MIB] * scaled(6, 1024) + [1] * 100, stop_reading)

    def test_the_guest_answers_in_full_after_the_host_stops_writing(self):
        stream, peer = self.open("answer")
        answer = random.randbytes(MIB)
        stream.sendall(b"request")
        stream.shutdown(socket.SHUT_WR)
        with ThreadPoolExecutor() as pool:
            heard = pool.submit(peer.communicate, answer, PATIENCE)
            self.assertTrue(receive_all(stream) == answer)
        self.assertEqual((heard.result(), peer.returncode), ((b"request", b""), 0))

    def test_the_host_answers_in_full_after_the_guest_stops_writing(self):
        stream, peer = self.open("ask")
        answer = random.randbytes(MIB)
        with ThreadPoolExecutor() as pool:
            heard = pool.submit(peer.communicate, b"request", PATIENCE)
            self.assertEqual(receive_all(stream), b"request")
            stream.sendall(answer)
            stream.close()
        self.assertTrue(heard.result() == (answer, b""), heard.result()[1])
        self.assertEqual(peer.returncode, 0)


class FromTheHost(Streams, Case):
    def request(self, line):
        stream = self.new_socket()
        stream.connect(self.socket_path)
        stream.sendall(line)
        with stream.makefile("rb", buffering=0) as unbuffered:
            return stream, unbuffered.readline()

    def open(self, role, early_data=b""):
        peer = self.start_peer("listen", port := next(PORTS), role)
        self.assertEqual(os.read(peer.stderr.fileno(), 100), b"listening\n")
        stream, answer = self.request(b"CONNECT %d\n%s" % (port, early_data))
        self.assertRegex(answer, rb"\AOK \d+\n\Z")
        return stream, peer

    def test_a_long_stream_loses_nothing(self):
        """At full size, the 32-bit credit counters wrap in both directions."""
        self.assert_echoes([MIB] * scaled(8, 4200))

    def test_bytes_right_behind_the_connect_line_are_the_guests(self):
        stream, _ = self.open("echo", b"early")
        stream.shutdown(socket.SHUT_WR)
        self.assertEqual(receive_all(stream), b"early")

    def test_a_port_without_a_listener_or_a_garbled_line_is_refused(self):
        for line in b"CONNECT 4999\n", b"CONNECT\n", b"CONNECT -1\n", b"CONNECT 4294967296\n", b"hello\n":
            self.assertRegex(self.request(line)[1], rb"\AERR [^\n]+\n\Z")


class FromTheGuest(Streams, Case):
    def open(self, role):
        listener = self.new_socket()
        listener.bind(f"{self.socket_path}_{(port := next(PORTS))}")
        listener.listen()
        peer = self.start_peer("connect", port, role)
        stream = self.closed_at_end(listener.accept()[0])
        stream.settimeout(PATIENCE)
        return stream, peer

    def test_a_port_without_a_listener_is_refused(self):
        self.assertIn(b"reset", self.sh(self.name, "vsock_peer connect 4999 echo", status=1).stderr)
