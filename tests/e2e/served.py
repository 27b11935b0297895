"""A `tinyvm serve` for a class of tests, on a free port of the loopback."""
import http.client
import json
import shlex
import subprocess

from harness import IMAGE, PATIENCE, TINYVM, Case

# The SDKs run everything through /bin/bash.
AS_AT_E2B = """
printf '#!/bin/sh\\nexec sh "$@"\\n' >/bin/bash && chmod 755 /bin/bash
mkdir -p /home/user && chown user:user /home/user
"""


class Served(Case):
    """`base` is an image that has what the SDKs expect."""

    options = ()

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.tinyvm("run", *cls.shape, "--name", "model", IMAGE, "--", "sh", "-ec", AS_AT_E2B)
        cls.tinyvm("image", "export", "model", "base.img")
        cls.tinyvm("rm", "model")
        cls.settings = cls.make_file("settings.ini", f"[sandbox]\nmem = 128M\nstart = warm\nboot-timeout = {PATIENCE}s\n".encode())
        cls.log = f"{cls.scratch}/log"
        cls.address = "127.0.0.1:0"
        cls.start_server()
        cls.addClassCleanup(cls.kill_server)

    @classmethod
    def start_server(cls):
        with open(cls.log, "ab") as log:
            cls.server = subprocess.Popen(
                [TINYVM, "serve", "--listen", cls.address, "--template", "./base.img", "--user", "user",
                 "--config", cls.settings, *cls.options], env=cls.env, cwd=cls.scratch, stdout=subprocess.PIPE, stderr=log)
        lines = [shlex.split(cls.server.stdout.readline().decode()) for _ in range(3)]
        if not all(lines):
            raise AssertionError(f"the server did not start: {cls.logged()}")
        cls.variables = dict(line[1].split("=", 1) for line in lines)
        cls.address = cls.variables["E2B_API_URL"].removeprefix("http://")

    @classmethod
    def kill_server(cls):
        cls.server.kill()
        cls.server.communicate()

    @classmethod
    def logged(cls):
        with open(cls.log) as log:
            return log.read()

    def connect(self):
        return self.closed_at_end(http.client.HTTPConnection(self.address, timeout=PATIENCE))

    def ask(self, method, path, body=None, headers=None):
        """The status and the body. Without headers of its own, it has the server's key."""
        connection = self.connect()
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body,
                           {"X-API-Key": self.variables["E2B_API_KEY"]} if headers is None else headers)
        answer = connection.getresponse()
        data = answer.read()
        connection.close()
        return answer.status, json.loads(data) if answer.getheader("Content-Type") == "application/json" else data
