#!/usr/bin/env python3
"""Tries tinyvm-net and tinyvm-broker together, with real clients against mocks.

EGRESS_SILENCE_S sets how long a stream stays silent (default 1).
"""

import base64
import contextlib
import os
import resource
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[2] / "e2e/mocks"))

import egress_certs
import egress_rig as rig
from egress_proxy import Proxy
from egress_resolver import Resolver
from egress_web import Web

FIRST, SECOND, PROXY = (f"{rig.WORLD}.{host}" for host in (1, 2, 3))
KEY = "made-up-key-0123456789"
SECRET = ["--allow", "api.test", "--allow", "other.test", "--secret", "KEY@api.test"]
PROXY_URL = f"http://user:p%40ss@{PROXY}:3128"
PROXIED = {"HTTPS_PROXY": PROXY_URL, "http_proxy": PROXY_URL}


class Egress(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        rig.build_networks()
        most_fds = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_fds, most_fds))
        cls.home = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.home)
        egress_certs.make(cls.home, ["api.test", "other.test"])
        cls.resolver = Resolver(rig.RESOLVER, {}).start()
        with rig.inside("world"):
            cls.https = Web(FIRST, 443, cls.home / "server.pem").start()
            cls.odd_https = Web(FIRST, 8443, cls.home / "server.pem").start()
            cls.http = Web(FIRST, 80).start()
            cls.odd_port = Web(FIRST, 8080).start()
            cls.second = Web(SECOND, 80).start()
            cls.proxy = Proxy(PROXY, 3128, FIRST, "user:p@ss").start()

    def setUp(self):
        self.resolver.names = {"api.test": FIRST, "other.test": FIRST, "liar.test": FIRST,
                               "second.test": SECOND}
        for mock in self.resolver, self.https, self.http, self.odd_port, self.second, self.proxy:
            mock.seen.clear()
        self.state = self.home / f"{self.id()}.state"
        self.sandbox = None

    def tearDown(self):
        self.stop()

    def stop(self):
        sandbox, self.sandbox = self.sandbox, None
        if sandbox:
            self.assertEqual(sandbox.close(), [256] if sandbox.error else [0, 0])

    def start(self, *arguments, trust_mock=True, **values):
        self.stop()
        extra = ["--ca", str(self.home / "ca.pem")] if trust_mock else []
        self.sandbox = rig.Sandbox([*arguments, *extra], {"KEY": KEY, **values}, self.state)
        self.placeholder = self.sandbox.environment.get("KEY")
        self.trust = self.home / "trust.pem"
        self.trust.write_text(self.sandbox.ca + (self.home / "ca.pem").read_text())

    def guest(self, *command, stdin=""):
        trust = dict.fromkeys(["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"],
                              str(self.trust))
        with rig.inside("guest"):
            return subprocess.run(
                command, input=stdin, capture_output=True, text=True, timeout=20, cwd=self.home,
                env={"PATH": os.environ["PATH"], **trust, **self.sandbox.environment})

    def curl(self, *arguments, **options):
        return self.guest("curl", "-sS", *arguments, **options)

    def connect(self, name):
        """TLS from the guest, verified as strictly as Python 3.13 does by default."""
        context = ssl.create_default_context(cafile=self.trust)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        address = self.guest("getent", "ahostsv4", name).stdout.split()[0]
        with rig.inside("guest"):
            stream = context.wrap_socket(socket.create_connection((address, 443)),
                                         server_hostname=name)
        self.addCleanup(stream.close)
        return stream

    def requests(self, mock):
        return [record for record in mock.seen if record["event"] == "request"]

    def assert_logged(self, start):
        for _ in range(100):
            if any(line.startswith(start) for line in self.sandbox.decisions()):
                return
            time.sleep(0.02)
        self.fail(f"no '{start}' in {self.sandbox.log}")

    def test_an_allowed_name_works_with_its_own_certificate(self):
        self.start("--allow", "api.test")
        self.assertEqual(self.sandbox.ca, "")
        for url in "https://api.test", "http://api.test", "https://API.test.":
            self.assertIn("hello from api.test", self.curl(url).stdout.lower())
        self.assert_logged("allow api.test:443 TLS")

    def test_no_query_for_an_unlisted_name_leaves(self):
        self.start("--allow", "api.test", **PROXIED)
        self.assertEqual(self.curl("http://second.test").returncode, 6)
        over_tcp = self.guest("env", "RES_OPTIONS=use-vc", "getent", "ahosts", "data.second.test")
        self.assertEqual(over_tcp.returncode, 2)
        self.assertEqual(self.resolver.seen + self.proxy.seen + self.second.seen, [])
        self.assert_logged("deny second.test not on the allow-list")
        self.assertEqual(self.sandbox.hints, ["second.test", "data.second.test"])

    def test_other_addresses_ports_and_protocols_are_refused(self):
        self.start("--allow", "api.test:443")
        for url in f"http://{SECOND}", f"https://{FIRST}", "http://api.test", "api.test:8080":
            self.assertEqual(self.curl(url).returncode, 7, url)
        with rig.inside("guest"), socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            datagrams.settimeout(5)
            datagrams.connect((SECOND, 443))
            datagrams.send(b"x")
            self.assertRaisesRegex(OSError, "No route", datagrams.recv, 1)
        self.assertEqual(self.second.seen + self.https.seen + self.http.seen + self.odd_port.seen,
                         [])
        self.assert_logged(f"deny {SECOND}:443 UDP")
        self.assertIn("api.test:8080", self.sandbox.hints)

    def test_an_empty_list_denies_all_until_a_rule_is_added(self):
        self.start()
        self.assertEqual(self.curl("http://api.test").returncode, 6)
        self.assertIn("bad rule", self.sandbox.allow("http://api.test"))
        self.assertEqual(self.sandbox.allow("*.test"), "")
        self.assertEqual(self.curl("http://api.test").stdout, "hello from api.test\n")

    def test_other_ports_and_address_rules_are_opaque(self):
        self.start("--allow", "api.test:8080", "--allow", "api.test:81",
                   "--allow", f"{rig.WORLD}.0/24:80")
        self.assertEqual(self.curl("-HHost: x", "api.test:8080").stdout, "hello from x\n")
        self.assertEqual(self.curl(SECOND).stdout, f"hello from {SECOND}\n")
        self.assertEqual(self.curl("api.test:81").returncode, 7)

    def test_a_name_is_resolved_at_each_connection(self):
        self.start("--allow", "api.test")
        self.curl("http://api.test")
        self.resolver.names["api.test"] = f"{rig.WORLD}.9,{SECOND}"  # nothing listens on the first
        self.curl("http://api.test")
        self.assertEqual([len(self.requests(mock)) for mock in (self.http, self.second)], [1, 1])

    def test_an_allowed_name_cannot_front_another(self):
        self.start("--allow", "api.test")
        self.assertEqual(self.curl("--connect-to", "::api.test:", "https://other.test").returncode,
                         35)
        self.assertIn("for another host", self.curl("-HHost: other.test", "api.test").stdout)
        self.assertEqual(self.resolver.seen + self.https.seen + self.http.seen, [])
        self.curl("api.test", "--next", "-HHost: other.test", "api.test")
        self.assertEqual(len(self.requests(self.http)), 1)
        self.assert_logged("deny api.test:443 the TLS hello is for another host, 'other.test'")

    def test_a_secret_goes_in_headers_to_its_own_host_only(self):
        self.start(*SECRET)
        header = f"-Hx-api-key: {self.placeholder}"
        self.curl(header, "-d", self.placeholder, "https://api.test/1", "https://api.test/2")
        self.curl(header, "https://other.test", "http://api.test")
        self.assertIn("another host", self.curl(header, "-HHost: other.test",
                                                "https://api.test").stdout)
        seen = [(request["headers"]["x-api-key"], request["body"])
                for request in self.requests(self.https) + self.requests(self.http)]
        self.assertEqual(seen, [(KEY, self.placeholder)] * 2 + [(self.placeholder, "")] * 2)
        self.assertEqual(self.https.seen.count({"event": "connection"}), 2)
        self.assert_logged("allow api.test:443 secret KEY sent")
        self.assertNotIn(KEY, str(self.sandbox.log) + self.state.read_text("latin-1"))

    def test_a_secret_can_be_bound_to_another_port(self):
        self.start("--allow", "*.test:8443", "--allow", "api.test", "--secret", "KEY@*.test:8443")
        self.curl(f"-Hkey: {self.placeholder}", "https://api.test:8443", "https://api.test")
        self.assertEqual([self.requests(mock)[-1]["headers"]["key"]
                          for mock in (self.odd_https, self.https)], [KEY, self.placeholder])

    def test_a_secret_does_not_allow_its_host(self):
        self.start("--secret", "KEY@api.test")
        self.assertEqual(self.curl("https://api.test").returncode, 6)

    def test_an_old_client_works(self):
        self.start(*SECRET)
        result = self.curl("--http1.0", "--tls-max", "1.2",
                           "https://api.test", "https://other.test")
        self.assertEqual(result.stdout, "hello from api.test\nhello from other.test\n")

    def test_a_refusal_reaches_a_client_that_is_still_sending(self):
        self.start(*SECRET)
        result = self.curl("-HHost: other.test", "-HExpect:", "-d@-", "https://api.test",
                           stdin="x" * 5_000_000)
        self.assertIn("for another host", result.stdout)

    def test_git_sends_a_secret_as_its_password(self):
        self.start(*SECRET)
        result = self.guest("git", "ls-remote", f"https://me:{self.placeholder}@api.test/private/r")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(self.requests(self.https)[-1]["headers"]["authorization"],
                         "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode())

    def test_javascript_runtimes_accept_the_certificate(self):
        self.start(*SECRET)
        script = "fetch('https://api.test', {headers: {key: process.env.KEY}}).then(r => r.text())"
        for runtime in filter(shutil.which, ["node", "bun"]):
            self.https.seen.clear()
            self.assertEqual(self.guest(runtime, "-e", script).stderr, "")
            self.assertEqual(self.requests(self.https)[0]["headers"]["key"], KEY)

    def test_a_server_that_is_not_verified_gets_no_request(self):
        self.start(*SECRET, trust_mock=False)
        self.assertIn("not trusted", self.curl("https://api.test").stdout)
        self.start("--allow", "liar.test", "--secret", "KEY@liar.test")
        self.assertIn("hostname mismatch", self.curl("https://liar.test").stdout)
        self.assertEqual(self.requests(self.https), [])

    def test_a_reflected_secret_is_masked(self):
        self.start(*SECRET)
        shown = self.curl("-i", "--compressed", f"-Hkey: {self.placeholder}",
                          f"-ume:{self.placeholder}", "https://api.test/reflect").stdout
        self.assertIn(f"key: {'*' * len(KEY)}\n", shown)
        self.assertNotIn(KEY, shown)
        self.assertNotIn(base64.b64encode(f"me:{KEY}".encode()).decode(), shown)

    def test_large_bodies_pass_both_ways(self):
        self.start(*SECRET)
        body = "0123456789" * 500_000
        for url in "https://api.test", "https://other.test", "http://api.test":
            self.assertEqual(len(self.curl(f"{url}/bytes?count=20000000").stdout), 20_000_000)
            self.curl("-T-", f"{url}/upload", stdin=body)
        uploads = [request["body"] == body for request in self.requests(self.https)
                   + self.requests(self.http) if request["method"] == "PUT"]
        self.assertEqual(uploads, [True] * 3)

    def check_streams(self):
        silence = os.environ.get("EGRESS_SILENCE_S", "1")
        stream = self.connect("api.test")
        for byte in (f"GET /events?count=2&gap={silence} HTTP/1.1\r\nHost: api.test\r\n"
                     f"Key: {self.placeholder}\r\n\r\n").encode():
            stream.sendall(bytes([byte]))
        with stream.makefile("rb") as reader:
            events = (line for line in reader if line.startswith(b"data: "))
            for _ in range(2):
                sent = float(next(events)[6:])
                self.assertLess(time.time() - sent, 0.5)
        stream = self.connect("api.test")
        stream.sendall(f"GET /socket HTTP/1.1\r\nHost: api.test\r\nKey: {self.placeholder}\r\n"
                       "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: x\r\n\r\n"
                       .encode())
        self.assertIn(b" 101 ", stream.recv(1000))
        stream.sendall(b"\x81\x82\0\0\0\0hi")
        self.assertEqual(stream.recv(100), b"\x81\x02hi")
        self.assertEqual([seen["headers"]["key"] for seen in self.requests(self.https)], [KEY] * 2)

    def test_streams_are_not_buffered(self):
        self.start(*SECRET)
        self.check_streams()

    def test_everything_works_behind_a_proxy(self):
        self.start(*SECRET, **PROXIED)
        self.check_streams()
        self.assertEqual(self.curl("https://other.test", "http://other.test/a").stdout,
                         "hello from other.test\n" * 2)
        self.assertEqual([request["path"] for request in self.requests(self.proxy)],
                         ["api.test:443"] * 2 + ["other.test:443", "http://other.test/a"])
        self.assertEqual(self.resolver.seen, [])

    def test_a_proxy_can_refuse_or_be_skipped(self):
        self.start(*SECRET, HTTPS_PROXY=f"{PROXY}:3128", NO_PROXY="localhost, .other.test")
        self.assertIn("refused with status 407", self.curl("https://api.test").stdout)
        self.assertEqual(self.curl("https://other.test").stdout, "hello from other.test\n")

    def test_public_mode_brokers_only_names_with_a_secret(self):
        self.start("--public", "--secret", "KEY@api.test")
        self.curl(f"-Hkey: {self.placeholder}", "https://api.test", "https://other.test")
        self.assertEqual([request["headers"]["key"] for request in self.requests(self.https)],
                         [KEY, self.placeholder])
        self.assertEqual(self.curl("api.test:8080").stdout, "hello from api.test:8080\n")
        self.assertNotIn("other.test", str(self.sandbox.decisions()))
        self.assertIn("no allow-list", self.sandbox.allow("other.test"))

    def test_a_restart_keeps_what_the_guest_remembers(self):
        def remembered(*names):
            found = {name: self.guest("getent", "ahostsv4", name).stdout for name in names}
            return found, self.placeholder, self.sandbox.ca

        self.start(*SECRET)
        before = remembered("api.test", "other.test")
        self.start(*SECRET, KEY="a-new-made-up-key")
        self.assertEqual(remembered("other.test", "api.test"), before)
        self.curl(f"-Hkey: {self.placeholder}", "https://api.test")
        self.assertEqual(self.requests(self.https)[0]["headers"]["key"], "a-new-made-up-key")
        self.assertEqual(self.state.stat().st_mode & 0o777, 0o600)

    def test_bad_settings_stop_the_start(self):
        for arguments, values, cause in [
                (["--allow", "a b"], {}, "bad rule 'a b'"),
                (["--secret", "UNSET@api.test"], {}, "UNSET has no value"),
                (SECRET, {"KEY": "made-up\n"}, "line end"),
                (["--ca", "/dev/null"], {}, "no certificate"),
                ([], {"HTTPS_PROXY": "socks5://me:pw@proxy.test"}, "cannot use HTTPS_PROXY")]:
            self.start(*arguments, **values)
            self.assertIn(cause, self.sandbox.error)

    def test_many_connections_leave_nothing_behind(self):
        self.start(*SECRET)
        urls = "https://api.test/[1-200]", "https://other.test/[1-200]", "http://api.test/[1-200]"
        with ThreadPoolExecutor() as pool:
            results = pool.map(lambda url: self.curl(
                "-Z", "--parallel-immediate", "--parallel-max", "70", "-HConnection: close", url),
                urls)
        self.assertEqual([result.stdout.count("hello") for result in results], [200] * 3)
        self.await_idle_broker()

    def await_idle_broker(self):
        deadline = time.time() + 10
        while "Threads:\t1\n" not in Path(f"/proc/{self.sandbox.broker}/status").read_text():
            self.assertLess(time.time(), deadline)
            time.sleep(0.05)

    def test_connections_are_capped(self):
        self.start("--allow", "api.test")
        address = self.guest("getent", "ahostsv4", "api.test").stdout.split()[0]
        with rig.inside("guest"), contextlib.ExitStack() as held:
            for _ in range(1024):
                held.enter_context(socket.create_connection((address, 443)))
            self.assertRaises(ConnectionRefusedError, socket.create_connection, (address, 443))
        self.await_idle_broker()
        self.assertEqual(self.curl("https://api.test").stdout, "hello from api.test\n")

    def test_a_client_that_leaves_frees_its_silent_stream(self):
        self.start(*SECRET)
        self.curl("-m0.5", "https://api.test/events?count=3&gap=1")
        self.await_idle_broker()


if __name__ == "__main__":
    rig.isolate()
    unittest.main()
