"""What `tinyvm serve` promises its operator. tests/clients has it with E2B's own SDKs."""
import base64
import hashlib
import json
import os
import socket
import struct

from harness import PATIENCE, wait_until
from served import Served


class Client(Served):
    def create(self, **order):
        status, box = self.ask("POST", "/sandboxes", {"templateID": "base", "timeout": 3600, **order})
        self.assertEqual(status, 201, box)
        self.addCleanup(self.ask, "DELETE", f"/sandboxes/{box['sandboxID']}")
        return box

    def to(self, box, port=49983):
        return {"E2b-Sandbox-Id": box["sandboxID"], "E2b-Sandbox-Port": str(port), "X-Access-Token": box["envdAccessToken"]}

    def start(self, box, script):
        """The open answer, once the command has started, and its pid."""
        body = json.dumps({"process": {"cmd": "sh", "args": ["-c", script]}}).encode()
        connection = self.connect()
        connection.request("POST", "/process.Process/Start", struct.pack(">BI", 0, len(body)) + body, self.to(box))
        answer = connection.getresponse()
        return answer, self.event(answer)["start"]["pid"]

    def event(self, answer):
        message = json.loads(answer.read(struct.unpack(">BI", answer.read(5))[1]))
        self.assertIn("event", message)
        return self.event(answer) if "keepalive" in message["event"] else message["event"]


class Service(Client):
    def test_sandboxes_deadlines_and_commands_outlast_the_server(self):
        box, brief = self.create(), self.create()
        _, pid = self.start(box, "read line; echo $line >/tmp/heard")
        self.ask("POST", f"/sandboxes/{brief['sandboxID']}/timeout", {"timeout": 1})
        before = self.ask("GET", f"/sandboxes/{box['sandboxID']}")
        self.kill_server()
        wait_until(lambda: self.is_detached(box), "the guest to miss the server")
        self.start_server()
        self.assertEqual(self.ask("GET", f"/sandboxes/{box['sandboxID']}"), before)
        line = {"process": {"pid": pid}, "input": {"stdin": base64.b64encode(b"still here\n").decode()}}
        self.assertEqual(self.ask("POST", "/process.Process/SendInput", line, self.to(box)), (200, {}))
        wait_until(lambda: self.ask("GET", "/files?path=/tmp/heard", None, self.to(box))[1] == b"still here\n", "the line")
        wait_until(lambda: self.tinyvm("ls", "-q").stdout.decode().split() == [box["sandboxID"]], "the deadline")

    def is_detached(self, box):
        return b"detached" in self.tinyvm("ps", "--json", box["sandboxID"]).stdout.replace(b'"detached": false', b"")

    def test_each_sandbox_has_its_own_token_and_the_rest_wants_the_key(self):
        box, other = self.create(), self.create()
        self.assertEqual(self.ask("GET", "/healthz", None, {})[0], 200)
        for path in "/v2/sandboxes", "/metrics", "/nothing":
            self.assertEqual(self.ask("GET", path, None, {"X-API-Key": box["envdAccessToken"]})[0], 401)
        for port, status in (49983, 401), (80, 403):
            self.assertEqual(self.ask("GET", "/health", None, {**self.to(other, port), "E2b-Sandbox-Id": box["sandboxID"]})[0], status)
        self.assertEqual(self.ask("GET", "/health", None, self.to(box))[0], 204)
        self.assertIn(b'tinyvm_sandboxes{state="running"} 2\n', self.ask("GET", "/metrics")[1])
        self.assertEqual(os.stat(f"{self.home}/serve/key.json").st_mode & 0o777, 0o600)
        wait_until(lambda: any(json.loads(line)["status"] == 403 for line in self.logged().splitlines()), "the log")
        self.assertNotIn(box["envdAccessToken"], self.logged())

    def test_a_request_names_nothing_of_the_hosts_and_what_is_lacking_names_itself(self):
        def rule(text):
            return {"network": {"allowOut": [text], "denyOut": ["0.0.0.0/0"]}}

        for order, status, phrase in [({"templateID": "base.img"}, 404, "base.img"), ({"templateID": "./base.img"}, 404, "base.img"),
                                      ({"envVars": {"HOME": None}}, 400, "HOME"), (rule("@mine"), 403, "host"),
                                      (rule("192.0.2.1:80"), 403, "host"), ({"timeout": "1"}, 400, "timeout"),
                                      ({"volumeMounts": [{"path": "/"}]}, 501, "volumeMounts")]:
            got, body = self.ask("POST", "/sandboxes", {"templateID": "base", **order})
            self.assertEqual((got, phrase in body["message"]), (status, True), body)
        self.assertEqual(self.ask("GET", "/volumes"), (501, {"code": 501, "message": "GET /volumes is not implemented"}))
        self.assertEqual(self.ask("GET", "/v2/sandboxes"), (200, []))
        self.assert_refused(["serve", "--listen", "127.0.0.1:0"], "another server")

    def test_http_and_an_upgraded_connection_reach_a_port(self):
        box = self.create()
        self.assertEqual(self.ask("GET", "/", None, self.to(box, 8000))[0], 502)
        self.start(box, "mkdir /tmp/w; echo page >'/tmp/w/a b'; exec httpd -f -p 8000 -h /tmp/w")
        named = {"Host": f"8000-{box['sandboxID']}.localhost", "E2b-Traffic-Access-Token": box["trafficAccessToken"]}
        wait_until(lambda: self.ask("GET", "/a%20b", None, named) == (200, b"page\n"), "the page")
        self.assertEqual(self.ask("GET", "/missing", None, named)[0], 404)
        echo = r"""while read line && [ ${#line} -gt 1 ]; do :; done
                   printf 'HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nearly'; cat"""
        self.assertEqual(self.ask("POST", "/files?path=/tmp/echo", echo, self.to(box))[0], 200)
        self.start(box, "exec nc -ll -p 8001 -e sh /tmp/echo")

        def upgrade():
            connection = self.connect()
            connection.request("GET", "/", headers={**self.to(box, 8001), "Upgrade": "websocket", "Connection": "Upgrade"})
            stream = self.closed_at_end(connection.sock.makefile("rwb"))
            return b" 101 " in stream.readline() and stream

        stream = wait_until(upgrade, "the upgrade")
        while stream.readline().strip():
            pass
        stream.write(b"\0late")
        stream.flush()
        self.assertEqual(stream.read(10), b"early\0late")

    def test_a_signed_url_opens_one_file_as_one_user_until_its_time(self):
        box = self.create()

        def url(path, until=4_000_000_000):
            digest = hashlib.sha256(f"{path}:read::{box['envdAccessToken']}:{until}".encode()).digest()
            signature = base64.b64encode(digest).decode().rstrip("=").replace("+", "%2B")
            return f"/files?path={path}&signature=v1_{signature}&signature_expiration={until}"

        as_root = {"Authorization": "Basic " + base64.b64encode(b"root:").decode()}
        self.sh(box["sandboxID"], "echo open >/open; umask 77; echo >/closed")
        self.assertEqual(self.ask("GET", url("/open"), None, {}), (200, b"open\n"))
        self.assertEqual(self.ask("GET", url("/closed"), None, as_root)[0], 403)
        for method, path in ("GET", url("/a", 1)), ("GET", url("/a").replace("/a", "/b", 1)), ("POST", url("/a")):
            self.assertEqual(self.ask(method, path, None, {})[0], 401)

    def test_a_clone_that_is_ordered_without_internet_has_none(self):
        for order in {}, {"network": {"allowOut": ["a.example"], "denyOut": ["0.0.0.0/0"]}}:
            name = self.ask("POST", f"/sandboxes/{self.create(**order)['sandboxID']}/snapshots", {})[1]["snapshotID"]
            self.addCleanup(self.ask, "DELETE", f"/templates/{name}")
            facts = self.inspect(self.create(templateID=name, allow_internet_access=False)["sandboxID"])
            self.assertEqual((facts["settings"]["allow-list"], facts.get("rules", [])), (True, []))

    def test_a_client_that_does_not_read_holds_up_no_other(self):
        box = self.create()
        self.start(box, "yes")
        answer, _ = self.start(box, "exit 4")
        self.assertEqual(self.event(answer)["end"]["exitCode"], 4)


class Caps(Client):
    options = "--max-sandboxes", "2", "--max-memory", "200", "--max-upload", "1", "--max-connections", "8"

    def test_sandboxes_memory_and_bodies(self):
        first = self.create()
        self.assertIn("200 MiB", self.refusal())
        self.assertEqual(self.ask("POST", f"/sandboxes/{first['sandboxID']}/pause")[0], 204)
        second = self.create()
        self.assertIn("2 sandboxes", self.refusal())
        self.assertEqual(self.ask("POST", f"/sandboxes/{first['sandboxID']}/connect")[0], 429)
        self.assertEqual(self.ask("POST", "/files?path=a", b"kept", self.to(second))[0], 200)
        self.assertEqual(self.ask("POST", "/files?path=a", None, {**self.to(second), "Content-Length": str(2 << 20)})[0], 413)
        self.assertEqual(self.ask("GET", "/files?path=a", None, self.to(second)), (200, b"kept"))

    def refusal(self):
        status, body = self.ask("POST", "/sandboxes", {"templateID": "base"})
        self.assertEqual(status, 429)
        return body["message"]

    def test_connections(self):
        host, port = self.address.split(":")
        idle = [self.closed_at_end(socket.create_connection((host, port), PATIENCE)) for _ in range(8)]
        self.assertEqual(self.ask("GET", "/healthz")[0], 429)
        for each in idle:
            each.close()
        wait_until(lambda: self.ask("GET", "/healthz")[0] == 200, "room")
