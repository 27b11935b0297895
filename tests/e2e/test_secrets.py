"""--secret: the guest has a placeholder, and only the bound host gets the value.

BusyBox has no usable TLS, so the tests speak it themselves, through a connection of the guest's.
"""

import base64
import http.client
import itertools
import ssl
import subprocess
import time
from pathlib import Path
from unittest.mock import patch

import search
from harness import BUILD, IMAGE, PATIENCE, SMALL, scaled, wait_until
from mocks.resolver import A
from world import PROXIED, PROXY, REFUSED, NetworkCase, get, read_all, talk_websocket

KEY = "made-up-key-0123456789"
GUEST_TRUST = "/etc/ssl/certs/ca-certificates.crt"


def basic(password):
    return "Basic " + base64.b64encode(f"me:{password}".encode()).decode()


class SecretCase(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.world.start_tls_mocks()
        cls.env["KEY"] = KEY

    @classmethod
    def learn(cls, name):
        """The guest's placeholder, and the CAs that it trusts."""
        return cls.sh(name, f"echo $KEY; cat {GUEST_TRUST}").stdout.decode().split("\n", 1)

    def use_own_sandbox(self, *options, **keywords):
        super().use_own_sandbox(*options, **keywords)
        self.placeholder, self.trust = self.learn(self.name)

    def open_tls(self, host, port=443, hello_name=None, version=ssl.TLSVersion.TLSv1_3, verb="tcp"):
        """Verified as strictly as Python 3.13 does by default."""
        context = ssl.create_default_context(cadata=self.trust)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.maximum_version = version
        stream = context.wrap_socket(self.open_stream(host, port, verb), server_hostname=hello_name or host)
        self.addCleanup(stream.close)
        return stream

    def open_https(self, host, port=443, verb="tcp"):
        client = http.client.HTTPConnection(host if port == 443 else f"{host}:{port}")
        client.sock, client.auto_open = self.open_tls(host, port, verb=verb), False
        return client

    def request(self, client, path="/", body=None, **headers):
        client.request("POST" if body else "GET", path, body, {"Key": self.placeholder, **headers})
        return client.getresponse().read().decode()

    def keys_seen(self, mock):
        return [request["headers"]["key"] for request in mock.requests()]

    def check_streams(self):
        """The mock sends an event only once the one before has arrived, so buffering would hang."""
        stream = self.open_tls("api.test")
        for byte in get("api.test", "/events", Key=self.placeholder):
            stream.sendall(bytes([byte]))
        with stream.makefile("rb") as reader:
            for event, silence_s in (b"first", 0), (b"second", scaled(0, 600)), (b"third", 0):
                time.sleep(silence_s)
                self.world.https.events.put(event)
                self.assertIn(b"data: %s\n" % event, reader)
            self.world.https.events.put(None)
            reader.read()
        talk_websocket(self.open_tls("api.test"), "api.test", Key=self.placeholder)
        self.assertEqual(self.keys_seen(self.world.https), [KEY] * 2)


class UnderAnAllowList(SecretCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        rules = [f"--allow={rule}" for rule in ("api.test", "other.test", "liar.test", "*.test:8443")]
        cls.name = cls.start_sandbox("--name", "keyed", *rules, "--ca", cls.world.ca, "--secret",
                                     "KEY@api.test,liar.test,second.test,other.test:8443")
        cls.placeholder, cls.trust = cls.learn(cls.name)

    def test_the_value_replaces_the_placeholder_in_headers_only(self):
        client, body = self.open_https("api.test"), f'{{"KEY": "{self.placeholder}"}}'
        self.request(client, f"/{self.placeholder}", body)
        self.request(client, Authorization=basic(self.placeholder))
        first, second = self.world.https.requests()
        self.assertEqual((first["headers"]["key"], first["path"], first["body"]), (KEY, f"/{self.placeholder}", body))
        self.assertEqual(second["headers"]["authorization"], basic(KEY))
        self.assert_logged("allow api.test:443 secret KEY sent")

    def test_the_value_goes_only_to_its_own_host_and_port(self):
        self.request(self.open_https("other.test"))
        self.request(self.open_https("other.test", 8443))
        self.fetch("api.test", request=get("api.test", Key=self.placeholder))
        self.assertEqual([self.keys_seen(mock) for mock in (self.world.https, self.world.odd_https, self.world.http)],
                         [[self.placeholder], [KEY], [self.placeholder]])

    def test_a_secret_does_not_allow_its_host(self):
        self.assert_fails(REFUSED, "tcp", "second.test", 443)

    def test_no_name_can_front_another(self):
        for host, hello_name in ("api.test", "other.test"), ("other.test", "second.test"):
            self.assertRaises(ssl.SSLError, self.open_tls, host, hello_name=hello_name)
        client = self.open_https("api.test", verb="upload")
        answer = self.request(client, body="x" * scaled(300000, 5000000), Host="other.test")
        self.assertIn("for another host", answer)
        self.assertEqual(self.world.https.requests(), [])
        self.assert_logged("deny other.test:443 the TLS hello is for another host, 'second.test'")

    def test_a_refusal_reaches_a_client_that_is_slow_to_finish_its_request(self):
        def pieces():
            for _ in range(16):
                time.sleep(0.5)
                yield b"x" * 1000

        client = self.open_https("api.test", verb="upload")
        self.assertIn("for another host", self.request(client, body=pieces(), Host="other.test"))

    def test_a_server_with_another_names_certificate_gets_no_request(self):
        self.assertIn("hostname mismatch", self.request(self.open_https("liar.test")))
        self.assertEqual(self.world.https.requests(), [])

    def test_a_value_that_the_server_sends_back_is_masked(self):
        stream = self.open_tls("api.test", version=ssl.TLSVersion.TLSv1_2)
        request = get("api.test", "/reflect", Key=self.placeholder, Authorization=basic(self.placeholder))
        stream.sendall(request.replace(b"HTTP/1.1", b"HTTP/1.0"))
        answer = read_all(stream).decode()
        self.assertIn("*" * len(KEY), answer)
        self.assertNotIn(KEY, answer)
        self.assertNotIn(basic(KEY), answer)

    def test_large_bodies_pass_both_ways(self):
        client, size_bytes = self.open_https("api.test"), scaled(500000, 20000000)
        self.assertEqual(len(self.request(client, f"/bytes?count={size_bytes}")), size_bytes)
        self.request(client, body=[b"0123456789" * 1000] * (size_bytes // 10000))
        self.assertTrue(self.world.https.requests()[1]["body"] == "0123456789" * (size_bytes // 10))

    def test_events_and_websockets_are_not_buffered(self):
        self.check_streams()

    def test_the_server_learns_that_a_client_has_left_a_silent_stream(self):
        stream = self.open_tls("api.test")
        stream.sendall(get("api.test", "/silence"))
        self.assertIn(b" 200 ", stream.recv(1000))
        stream.close()
        wait_until(lambda: {"event": "left"} in self.world.https.seen, "the broker to hang up")

    def test_the_value_is_in_no_file_and_no_process_but_the_broker(self):
        self.request(self.open_https("api.test"), "/reflect")
        self.sh(self.name, "env >/environment; sync")
        self.assertEqual(search.in_files(self.home, KEY, self.placeholder), {self.placeholder})
        found = {process: search.in_memory(pid, KEY, self.placeholder)
                 for process, pid in self.inspect(self.name)["pids"].items()}
        self.assertIn(self.placeholder, found["monitor"])
        self.assertEqual([process for process in found if KEY in found[process]], ["broker"])


class Settings(SecretCase):
    def test_without_a_list_only_names_with_a_secret_are_brokered_and_a_restart_takes_a_new_value(self):
        self.use_own_sandbox("--name", "public", "--secret", "KEY@api.test", "--ca", self.world.ca)
        for host in "api.test", "other.test":
            self.request(self.open_https(host))
        self.assertEqual(self.fetch("api.test", 8080), "hello from api.test\n")
        self.assertNotIn("other.test", self.network_log())
        self.assert_refused(["allow", self.name, "other.test"], "no allow-list")
        stand_in = self.ask("udp", "api.test", A)[1]

        self.tinyvm("stop", self.name)
        self.assertEqual([path.stat().st_mode & 0o777 for path in Path(self.home).rglob("broker*")], [0o600])
        self.assert_refused(["start", self.name], "KEY", env={**self.env, "KEY": ""})
        self.tinyvm("start", self.name, env={**self.env, "KEY": "a-new-made-up-key"})
        self.assertEqual(self.learn(self.name), [self.placeholder, self.trust])
        self.assertEqual(self.ask("udp", "api.test", A)[1], stand_in)
        self.request(self.open_https("api.test"))
        self.assertEqual(self.keys_seen(self.world.https), [KEY, self.placeholder, "a-new-made-up-key"])

    def test_streams_work_behind_a_company_proxy_and_its_ca(self):
        self.use_own_sandbox("--allow", "*.test", "--secret", "KEY@api.test", "--ca", self.world.ca, env=PROXIED)
        self.check_streams()
        self.assertEqual(self.request(self.open_https("other.test")), "hello from other.test\n")
        self.assertEqual([request["path"] for request in self.world.proxy.requests()],
                         ["api.test:443"] * 2 + ["other.test:443"])
        self.assert_untouched(self.world.resolver)

    def test_a_secret_that_was_only_if_set_may_be_absent_at_a_start_and_come_back(self):
        self.use_own_sandbox("--name", "optional", "--secret-if-set", "KEY@api.test", "--ca", self.world.ca)
        self.tinyvm("stop", self.name)
        self.tinyvm("start", self.name, env={**self.env, "KEY": ""})
        self.assertEqual(self.sh(self.name, "echo ${KEY-unset}").stdout, b"unset\n")
        self.tinyvm("stop", self.name)
        self.tinyvm("start", self.name)
        self.request(self.open_https("api.test"))
        self.assertEqual(self.keys_seen(self.world.https), [KEY])

    def test_an_image_keeps_its_own_bundle_wherever_that_is_or_else_gets_the_hosts(self):
        fedora = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
        hosts = Path(self.world.ca).read_text()
        env = {**self.env, "SSL_CERT_FILE": self.world.ca}
        script = f"cat $SSL_CERT_FILE; mkdir -p $(dirname {fedora}); echo own >{fedora}"
        self.assertIn(hosts, self.run_guest(script, "--name", "bare", "--secret", "KEY@api.test", env=env).stdout.decode())
        self.tinyvm("start", "bare", env=env)
        self.addCleanup(self.tinyvm, "rm", "--force", "bare")
        bundle = self.sh("bare", "cat $SSL_CERT_FILE").stdout.decode()
        self.assertEqual((bundle[:4], bundle.count("BEGIN CERTIFICATE")), ("own\n", 1))

    def test_a_github_tokens_placeholder_has_its_shape_and_is_replaced(self):
        token = "github_pat_" + "A" * 22 + "_" + "b" * 59
        self.use_own_sandbox("--secret", "KEY@api.test", "--ca", self.world.ca, env={"KEY": token})
        self.assertRegex(self.placeholder, r"\Agithub_pat_[0-9a-f]{22}_[0-9a-f]{59}\Z")
        for placeholder in self.placeholder, "tinyvm-placeholder-" + self.placeholder[43:75]:
            with self.open_tls("api.test") as stream:
                stream.sendall(get("api.test", Authorization=basic(placeholder)))
                read_all(stream)
            self.assertEqual(self.world.https.requests()[-1]["headers"]["authorization"], basic(token))

    def test_a_proxys_refusal_and_an_unknown_ca_are_explained(self):
        self.use_own_sandbox("--secret", "KEY@*.test", env={"HTTPS_PROXY": f"{PROXY}:3128", "NO_PROXY": ".other.test"})
        self.assertIn("refused with status 407", self.request(self.open_https("api.test")))
        self.assertIn("not trusted", self.request(self.open_https("other.test")))
        self.assertEqual(self.world.https.requests(), [])

    def test_bad_settings_stop_the_start_without_showing_a_value(self):
        Path(self.scratch, "empty.pem").touch()
        for options, *phrases in [
                ("--secret UNSET@api.test", "UNSET"),
                ("--secret TWO_LINES@api.test", "TWO_LINES", "line end"),
                ("--secret KEY", "NAME@HOST"),
                (f"--secret KEY={KEY}@api.test", "NAME@HOST"),
                ("--secret KEY@api.test:80", "port 80"),
                ("--secret KEY@api.test --net tap:tap0", "--secret", "tap"),
                ("--secret KEY@api.test --ca absent.pem", "absent.pem"),
                ("--secret KEY@api.test --ca empty.pem", "empty.pem", "no certificate")]:
            with self.subTest(options):
                result = self.tinyvm("run", *SMALL, *options.split(), IMAGE, "--", "true", status=125,
                                     env={**self.env, "TWO_LINES": KEY + "\n"})
                self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]+\n\Z")
                self.assertNotIn(KEY.encode(), result.stderr)
                for phrase in phrases:
                    self.assertIn(phrase.encode(), result.stderr)


class Tenants(SecretCase):
    def test_two_contexts_in_two_threads_keep_their_homes_and_secrets_apart(self):
        secrets = {f"{self.scratch}/{tenant}": f"made-up-key-of-{tenant}" for tenant in ("first", "second")}
        for home in secrets:
            self.addCleanup(self.tinyvm, "rm", "--force", "same", env={**self.env, "TINYVM_HOME": home}, status=None)
        subprocess.run([f"{BUILD}/tests/host/embed_tenants", *itertools.chain(*secrets.items()), "image", IMAGE,
                        "mem", "128M", "boot-timeout", f"{PATIENCE}s", "detach", "true", "secret", "KEY@api.test",
                        "ca", self.world.ca],
                       env={**self.env, **PROXIED}, preexec_fn=self.world.enter, timeout=PATIENCE, check=True)
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")
        self.name = "same"
        for home in secrets:
            with patch.dict(self.env, TINYVM_HOME=home):
                self.assertEqual(self.sh(self.name, "cat /home-of").stdout.decode(), home)
                self.placeholder, self.trust = self.learn(self.name)
                self.request(self.open_https("api.test"))
        self.assertEqual(self.keys_seen(self.world.https), list(secrets.values()))
        self.assert_untouched(self.world.proxy)
