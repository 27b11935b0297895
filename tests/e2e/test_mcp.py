"""`tinyvm mcp`, message by message. tests/clients has the official client."""

import itertools
import json
import signal
import urllib.request
from pathlib import Path

from harness import IMAGE, PATIENCE, SMALL, Case, wait_until


class Server:
    def __init__(self, case, *options):
        self.process = case.spawn("mcp", *SMALL, "--net", "none", *options, IMAGE)
        self.ids = itertools.count()

    def send_line(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        self.send_line(json.dumps({"jsonrpc": "2.0", "id": (id := next(self.ids)), "method": method, "params": params}).encode())
        return id

    def receive(self):
        return json.loads(self.process.stdout.readline() or self.process.stderr.read())

    def ask(self, method, **params):
        id, answer = self.send(method, **params), self.receive()
        assert answer["id"] == id, answer
        return answer

    def call(self, tool, fails=False, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)["result"]
        assert result["isError"] == fails, result
        return result["content"][0]["text"]

    def close(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)


class Messages(Case):
    def test_both_openings_are_answered_without_a_boot(self):
        server = Server(self)
        for wanted, given in ("2025-06-18", "2025-06-18"), ("1999-01-01", "2025-11-25"):
            self.assertEqual(server.ask("initialize", protocolVersion=wanted)["result"]["protocolVersion"], given)
        modern, later = ({"io.modelcontextprotocol/protocolVersion": date} for date in ("2026-07-28", "2099-01-01"))
        self.assertIn("2026-07-28", server.ask("server/discover", _meta=modern)["result"]["supportedVersions"])
        self.assertEqual(len(server.ask("tools/list", _meta=modern)["result"]["tools"]), 9)
        self.assertEqual(server.ask("tools/list", _meta=later)["error"]["code"], -32022)
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")
        self.assertEqual(server.close(), 0)

    def test_bad_messages_are_refused_and_the_server_goes_on(self):
        server = Server(self)
        for line, code in (b"{", -32700), (b"[]", -32600), (b"x" * (17 << 20), -32600), (b'{"id":1,"method":"x"}\r', -32601):
            server.send_line(line)
            self.assertEqual(server.receive()["error"]["code"], code)
        self.assertEqual(server.ask("tools/call", name="fly")["error"]["code"], -32602)
        for arguments, cause in (({}, "command is missing"), ({"command": 1}, "string"), ({"command": "a\0b"}, "NUL"),
                                 ({"command": "id", "user": "root"}, "no argument 'user'"),
                                 ({"command": "id", "timeout_seconds": -1}, "negative"),
                                 ({"command": "id", "sandbox": "other"}, "no sandbox 'other'")):
            self.assertIn(cause, server.call("run", fails=True, **arguments))

    def test_a_bad_policy_is_refused_at_the_start(self):
        self.assert_refused(["mcp"], "no image")
        self.assert_refused(["mcp", "missing.img"], "missing.img")
        self.assert_refused(["mcp", "--detach", IMAGE], "--detach")


class Tools(Case):
    def test_commands_and_files(self):
        server = Server(self, "--user", "user", "-e", "WORD=given")
        self.assertEqual(server.call("run", command="id -un; echo $WORD; pwd; wc -c", workdir="/tmp", stdin="é" * 500_000),
                         "user\ngiven\n/tmp\n1000000\n")
        self.assertEqual(server.call("run", fails=True, command=r"printf 'a\0\377'; echo b >&2; exit 3"),
                         "a\ufffd\ufffd\n[stderr]\nb\n[exit status 3]")
        self.assertRegex(long := server.call("run", command="seq 100000"), r"(?s)\A1\n.*bytes left out.*\n100000\n\Z")
        self.assertLess(len(long), 33 << 10)
        self.assertIn("timed out after 1 s", server.call("run", fails=True, command="sleep 1d", timeout_seconds=1))

        text = "x" + "é" * 40_000
        server.call("write_file", path="new/a\nb", content=text)
        first, _, note = server.call("read_file", path="new/a\nb").rpartition("\n")
        self.assertEqual(first + server.call("read_file", path="new/a\nb", offset=int(note.split()[-1][:-1])), text)
        self.assertEqual(server.call("list_files", path="new"), "a?b (80001)\n")
        self.assertIn("not UTF-8", server.call("read_file", fails=True, path="/bin/busybox"))
        self.assertIn("Permission denied", server.call("write_file", fails=True, path="/etc/passwd", content=""))

        server.call("write_file", path="new/index.html", content="served")
        server.call("run", command="httpd -f -p 8000 -h new", background=True)
        server.call("run", command="until nc 127.0.0.1 8000 </dev/null; do sleep 0.1; done")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                server.call("publish_port", port=8000), timeout=PATIENCE) as page:
            self.assertEqual(page.read(), b"served")

        slow = server.send("tools/call", name="run", arguments={"command": "echo $$ >/tmp/pid; exec sleep 1d"})
        server.call("run", command="until test -s /tmp/pid; do sleep 0.1; done")
        server.send_line(json.dumps({"method": "notifications/cancelled", "params": {"requestId": slow}}).encode())
        server.call("run", command="while kill -0 $(cat /tmp/pid); do sleep 0.1; done")
        self.assertEqual((server.close(), server.process.stdout.read(), self.tinyvm("ls", "-q").stdout), (0, b"", b""))

    def test_snapshots_and_forks_are_the_servers_own_and_go_with_it(self):
        shared = Path(self.scratch, "shared")
        shared.mkdir()
        server = Server(self, "-v", f"{shared}:/mnt", "--timeout", f"{PATIENCE}s")
        server.call("run", command="echo first >/file")
        server.call("snapshot", name="a point")
        [stored] = self.tinyvm("snapshot", "ls", "-q").stdout.decode().split()
        self.assertIn("no snapshot", server.call("restore", fails=True, name=stored))
        server.call("run", command="echo second >/file")
        server.call("fork", name="copy")
        server.call("restore", name="a point")
        self.assertEqual(server.call("run", command="cat /file | tee /mnt/file"), "first\n")
        self.assertEqual((shared / "file").read_text(), "first\n")
        self.assertRegex(server.call("run", fails=True, sandbox="copy", command="cat /file; touch /mnt/other"),
                         r"(?s)\Asecond\n.*Read-only")
        server.call("remove_sandbox", name="copy")
        self.assertEqual(len(self.tinyvm("ls", "-q").stdout.split()), 1)
        server.process.terminate()
        self.assertEqual(server.process.wait(PATIENCE), 128 + signal.SIGTERM)
        self.assertEqual(self.tinyvm("snapshot", "ls", "-q").stdout, b"")
        wait_until(lambda: not self.tinyvm("ls", "-q").stdout, "the sandbox to stop")

    def test_a_named_sandbox_lasts_and_the_users_timeout_is_the_most(self):
        self.addCleanup(self.remove_sandboxes)
        options = "--name", "kept", "--kernel", "min"
        server = Server(self, *options)
        server.call("write_file", path="/file", content="kept")
        server.call("snapshot", name="point")
        self.assertIn("not replaced", server.call("restore", fails=True, name="point"))
        self.tinyvm("stop", "kept")
        self.assertIn("has ended", server.call("list_files", fails=True))
        self.assertEqual(server.call("read_file", path="/file"), "kept")
        self.assertEqual(server.close(), 0)
        server = Server(self, *options, "--timeout", "2s")
        self.assertIn("timed out after 2 s", server.call("run", fails=True, command="sleep 1d", timeout_seconds=9999))
        self.assertEqual(server.close(), 0)
        self.assertEqual(self.inspect("kept")["state"], "stopped")
