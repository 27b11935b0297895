"""-p and `tinyvm port`: the host reaches a server on the guest's own loopback."""

import hashlib
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

from harness import IMAGE, SMALL, scaled
from world import HOST_PUBLIC, NetworkCase, read_all, talk_websocket

# The guest's web server passes each client on to the host's mock, which knows WebSockets.
SERVERS = """netprobe serve 127.0.0.1 3000 'netprobe tcp host.internal 80' &&
             netprobe serve 127.0.0.1 3001 'md5sum' &&
             netprobe serve ::1 3002 'echo six'"""


class PortCase(NetworkCase):
    def connect(self, port, address="127.0.0.1"):
        stream = self.world.connect("host", address, port)
        self.addCleanup(stream.close)
        return stream


class EveryMode(PortCase):
    def test_a_published_port_carries_a_websocket_and_is_freed_at_the_end(self):
        for mode in "--net=none", "--allow=api.test", "--net=tap:tap0":
            with self.subTest(mode):
                started = self.tinyvm("run", "-d", *SMALL, mode, "--host-port", "80", "-p", "4100:3000", IMAGE)
                self.assertIn(b"http://127.0.0.1:4100", started.stderr)
                name = started.stdout.decode().strip()
                self.sh(name, SERVERS)
                talk_websocket(self.connect(4100), "localhost")
                self.tinyvm("rm", "--force", name)
                self.assertRaises(ConnectionRefusedError, self.connect, 4100)


class Published(PortCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox("--host-port", "80", "-p", "4000:3000", "-p", "4001:3001", "-p", "4002:3002",
                                     "-p", f"{HOST_PUBLIC}:4003:3000", "-p", "4004:3999")
        cls.sh(cls.name, SERVERS)

    def check_digest(self, port, size_bytes):
        stream, data = self.connect(port), os.urandom(size_bytes)
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        self.assertEqual(read_all(stream).decode(), f"{hashlib.md5(data).hexdigest()}  -\n")

    def test_a_port_is_bound_to_the_loopback_unless_told_otherwise(self):
        talk_websocket(self.connect(4000), "localhost")
        self.assertRaises(ConnectionRefusedError, self.connect, 4000, HOST_PUBLIC)
        talk_websocket(self.connect(4003, HOST_PUBLIC), "localhost")

    def test_a_port_is_on_both_loopbacks_and_can_be_put_on_an_ipv6_address_alone(self):
        talk_websocket(self.connect(4000, "::1"), "localhost")
        self.assertEqual(self.tinyvm("port", self.name, "[::1]:4016:3000").stdout, b"http://[::1]:4016\n")
        talk_websocket(self.connect(4016, "::1"), "localhost")
        self.assertRaises(ConnectionRefusedError, self.connect, 4016)
        self.tinyvm("port", self.name, "4016:3000")
        self.assertIn(b"another program has port 4016 of ::1", self.tinyvm("logs", self.name).stdout)

    def test_an_answer_arrives_after_a_half_close(self):
        self.check_digest(4001, scaled(1, 100) * 1000000)

    def test_many_clients_are_served_at_once(self):
        with ThreadPoolExecutor(scaled(10, 100)) as pool:
            list(pool.map(lambda size_bytes: self.check_digest(4001, size_bytes), range(scaled(10, 1000))))

    def test_a_server_that_took_localhost_to_mean_ipv6_is_reached(self):
        self.assertEqual(read_all(self.connect(4002)), b"six\n")

    def test_a_port_with_no_server_ends_the_connection(self):
        self.assertEqual(read_all(self.connect(4004)), b"")

    def test_a_port_can_be_published_while_it_runs(self):
        self.assertEqual(self.tinyvm("port", self.name, "4010:3001").stdout, b"http://127.0.0.1:4010\n")
        self.check_digest(4010, 10)
        url = self.tinyvm("port", self.name, "3001").stdout
        self.check_digest(int(re.fullmatch(rb"http://127\.0\.0\.1:(\d+)\n", url)[1]), 10)

    def test_a_taken_or_ill_formed_port_is_refused(self):
        for port, *phrases in [("4000:1", "4000", "in use"), ("65536:1", "65536"), ("web:80", "web"),
                               ("11.0.1.2:4020:80", "11.0.1.2")]:
            with self.subTest(port):
                self.assert_refused(["run", *SMALL, "-p", port, IMAGE, "--", "true"], *phrases)
        self.assert_refused(["port", self.name, "4000:1"], "4000", "in use")
        self.assertEqual(self.tinyvm("ls", "-q").stdout.decode().split(), [self.name])
