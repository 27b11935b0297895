"""A private internet for network tests, and a test case whose sandboxes run in it.

tinyvm runs in the "host" namespace, with an /etc of its own. The mocks run in this process, on
sockets of that namespace or of "world". Nothing has a route out.
"""

import atexit
import ctypes
import functools
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness import PATIENCE, TINYVM, Case, Terminal, wait_until
from mocks import certs
from mocks.base import Recorder, TcpMock, UdpMock
from mocks.echo import LateEcho, TcpEcho, UdpEcho
from mocks.proxy import Proxy
from mocks.resolver import SERVFAIL, Resolver, addresses, make_query, read_answer, with_length
from mocks.web import Web

FIRST, SECOND, PROXY, API, UNUSED = (f"11.0.0.{host}" for host in range(1, 6))
SECOND_IPV6 = "2001:db8::2"
HOST_PUBLIC = "11.0.1.1"
STUB_RESOLVER = "127.0.0.53"
GUEST_GATEWAY, GUEST_RESOLVER = "10.0.2.2", "10.0.2.3"
ECHO, LATE_ECHO, CLOSED = 7, 8, 9
PROXY_URL = f"http://user:p%40ss@{PROXY}:3128"
PROXIED = {"HTTPS_PROXY": PROXY_URL, "http_proxy": PROXY_URL}
# What netprobe says.
REFUSED, NO_ROUTE, NO_NETWORK = "Connection refused", "Host is unreachable", "Network unreachable"
NO_NAME = "Name does not resolve"

setns = ctypes.CDLL(None).setns


class World:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, self.folder)
        self.make_etc()
        self.channel, theirs = socket.socketpair()
        self.channel_lock = threading.Lock()
        with theirs:
            self.holder = subprocess.Popen(
                ["unshare", "--map-current-user", "--keep-caps", "--net", "--mount", sys.executable,
                 "-IS", Path(__file__).parent / "mocks/namespaces.py", self.folder / "etc"], stdin=theirs)
        atexit.register(self.holder.wait)
        atexit.register(self.channel.close)
        self.start_mocks()

    def make_etc(self):
        for name in "etc", "resolve":
            (self.folder / name).mkdir()
        for name in "ld.so.cache", "passwd", "group":
            shutil.copy(f"/etc/{name}", self.folder / "etc")
        (self.folder / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (self.folder / "etc/resolv.conf").symlink_to(self.folder / "resolve/resolv.conf")

    def start_mocks(self):
        self.resolver = self.make_resolver(STUB_RESOLVER)
        self.ipv6_resolver = self.make_resolver("::1")
        self.http = Web(self.bind("world", FIRST, 80))
        self.odd_port = Web(self.bind("world", FIRST, 8080))
        self.second = Web(self.bind("world", SECOND, 80))
        self.second_ipv6 = Web(self.bind("world", SECOND_IPV6, 80))
        self.proxy = Proxy(self.bind("world", PROXY, 3128),
                           lambda port: self.connect("world", FIRST, port), "user:p@ss")
        self.udp_echo = UdpMock(self.bind("world", FIRST, ECHO, socket.SOCK_DGRAM), UdpEcho)
        self.second_udp_echo = UdpMock(self.bind("world", SECOND, ECHO, socket.SOCK_DGRAM), UdpEcho)
        self.tcp_echo = TcpMock(self.bind("world", FIRST, ECHO), TcpEcho)
        self.late_echo = TcpMock(self.bind("world", FIRST, LATE_ECHO), LateEcho)
        # These take every address of the host.
        self.host_http = Web(self.bind("host", "0.0.0.0", 80))
        self.host_udp_echo = UdpMock(self.bind("host", "0.0.0.0", ECHO, socket.SOCK_DGRAM), UdpEcho)
        self.host_tcp_echo = TcpMock(self.bind("host", "0.0.0.0", ECHO), TcpEcho)
        self.host_late_echo = TcpMock(self.bind("host", "0.0.0.0", LATE_ECHO), LateEcho)

    def start_tls_mocks(self):
        """Apart from the rest, since keys take time to make and few tests need them."""
        if not hasattr(self, "ca"):
            certs.make(self.folder, ["api.test", "other.test", "second.test", "api.anthropic.com",
                                     "platform.claude.com"])
            self.ca, self.certificate = str(self.folder / "ca.pem"), self.folder / "server.pem"
            self.https = Web(self.bind("world", FIRST, 443), self.certificate)
            self.odd_https = Web(self.bind("world", FIRST, 8443), self.certificate)
            self.second_https = Web(self.bind("world", SECOND, 443), self.certificate)

    def make_resolver(self, address):
        return Resolver(self.bind("host", address, 53, socket.SOCK_DGRAM), self.bind("host", address, 53))

    def reset(self):
        self.use_resolvers(STUB_RESOLVER)
        self.resolver.names = {"api.test": addresses(FIRST), "other.test": addresses(FIRST),
                               "liar.test": addresses(FIRST), "second.test": addresses(SECOND),
                               "api.anthropic.com": addresses(API)}
        for mock in vars(self).values():
            if isinstance(mock, (Recorder, Resolver)):
                mock.seen.clear()

    def use_resolvers(self, *servers):
        """Replaces the file that the host's resolv.conf links to, as systemd-resolved does."""
        new = self.folder / "resolve/new"
        new.write_text("".join(f"nameserver {server}\n" for server in servers) + "options timeout:30\n")
        new.rename(new.with_name("resolv.conf"))

    def make_socket(self, place, address, kind=socket.SOCK_STREAM):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self.channel_lock:
            self.channel.sendall(f"{place} {family:d} {kind:d}\n".encode())
            fds = socket.recv_fds(self.channel, 1, 1)[1]
        if not fds:
            raise AssertionError("network tests need user namespaces, veth, IPv6 and /dev/net/tun")
        return socket.socket(fileno=fds[0])

    def bind(self, place, address, port, kind=socket.SOCK_STREAM):
        made = self.make_socket(place, address, kind)
        made.bind((address, port))
        return made

    def connect(self, place, address, port):
        with self.make_socket(place, address) as made:
            made.settimeout(PATIENCE)
            made.connect((address, port))
            return made.dup()

    def enter(self):
        """Moves a child that has just been forked to the host. It keeps no capability past exec."""
        directory = os.getcwd()
        for kind in "user", "net", "mnt":
            if setns(os.open(f"/proc/{self.holder.pid}/ns/{kind}", os.O_RDONLY), 0):
                raise OSError(f"cannot enter the {kind} namespace")
        os.chdir(directory)

    def outward_sockets(self):
        """How many TCP sockets, from the host to the mocks, some process has a descriptor for."""
        rows = [line.split() for line in Path(f"/proc/{self.holder.pid}/net/tcp").read_text().splitlines()[1:]]
        return sum(row[2][2:8] == "00000B" and row[9] != "0" for row in rows)


the_world = functools.cache(World)


def get(host, path="/", **headers):
    """An HTTP request that asks the server to close."""
    lines = {"Host": host, "Connection": "close", **headers}
    return (f"GET {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in lines.items())
            + "\r\n").encode()


def talk_websocket(stream, host, **headers):
    """Opens a WebSocket to the web mock, and has a message echoed twice."""
    stream.sendall(get(host, "/socket", Connection="Upgrade", Upgrade="websocket",
                       **{"Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="}, **headers))
    with stream.makefile("rb") as reader:
        head = b"".join(itertools.takewhile(bytes.strip, reader))
        assert b" 101 " in head and b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in head, head
        for _ in range(2):
            stream.sendall(b"\x81\x82\0\0\0\0hi")
            assert reader.read(4) == b"\x81\x02hi"


def read_all(stream):
    with stream.makefile("rb") as reader:
        return reader.read()


class NetworkCase(Case):
    """Its helpers act in the sandbox that `name` names."""

    name = None

    @classmethod
    def setUpClass(cls):
        cls.world = the_world()
        cls.world.reset()
        super().setUpClass()

    def setUp(self):
        self.world.reset()

    @classmethod
    def preparation(cls, verb):
        """exec only talks to the keeper, and is so frequent that a full fork of Python would tell."""
        return None if verb == "exec" else cls.world.enter

    @classmethod
    def tinyvm(cls, *args, **options):
        return super().tinyvm(*args, **{"preexec_fn": cls.preparation(args[0]), **options})

    def spawn(self, *args, **options):
        return super().spawn(*args, preexec_fn=self.preparation(args[0]), **options)

    def on_terminal(self, *args, rows=24, columns=80, cwd=None):
        terminal = Terminal(rows, columns)
        self.addCleanup(terminal.close)
        enter = ["nsenter", f"--target={self.world.holder.pid}", "--preserve-credentials", "-U", "-n", "-m"]
        terminal.start([*enter, "env", "-C", cwd or self.scratch, TINYVM, *args],
                       env={**self.env, "TERM": "xterm"})
        return terminal

    def use_own_sandbox(self, *options, env={}, **keywords):
        """Boots a guest for this test alone."""
        self.name = self.start_sandbox(*options, env={**self.env, **env}, **keywords)
        self.addCleanup(self.tinyvm, "rm", "--force", self.name, status=None)

    def probe(self, *args, **options):
        return self.tinyvm("exec", self.name, "--", "netprobe", *map(str, args), **options)

    def fetch(self, host, port=80, request=None):
        """The body of the answer to one HTTP request."""
        answer = self.probe("fetch", host, port, 1, 1, input=request or get(host)).stdout
        return answer.partition(b"\r\n\r\n")[2].decode()

    def open_stream(self, host, port, verb="tcp"):
        """A socket whose bytes go through a connection that the guest makes."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.spawn("exec", self.name, "--", "netprobe", verb, host, str(port), stdin=theirs, stdout=theirs)
        self.addCleanup(ours.close)
        ours.settimeout(PATIENCE)
        return ours

    def ask(self, protocol, name, kind, tries=10):
        """The flags and records of a DNS answer. On a stalled host, SERVFAIL can come first."""
        query = make_query(name, kind)
        message = with_length(query) if protocol == "tcp" else query
        for _ in range(tries):
            answer = self.probe(protocol, GUEST_RESOLVER, 53, input=message).stdout
            flags, records = read_answer(query, answer[len(message) - len(query):])
            if flags & 0xF != SERVFAIL:
                break
        return flags, records

    def assert_fails(self, cause, protocol, host, port):
        self.assertEqual(self.probe(protocol, host, port, input=b"x", status=1).stderr.decode(), cause + "\n")

    def assert_echoes(self, protocol, host, port, size_bytes):
        data = os.urandom(size_bytes)
        echo = self.probe(protocol, host, port, input=data).stdout
        self.assertTrue(echo == data, f"{size_bytes} bytes over {protocol} came back as {len(echo)} others")

    def assert_untouched(self, *mocks):
        self.assertEqual([record for mock in mocks for record in mock.seen], [])

    def network_log(self):
        return self.tinyvm("logs", "--net", self.name).stdout.decode()

    def assert_logged(self, *decisions):
        wait_until(lambda: all(map(self.network_log().__contains__, decisions)), f"{decisions} in the log")
        for log in self.network_log(), self.tinyvm("logs", self.name).stdout.decode():
            self.assertRegex(log, r"\A\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")
