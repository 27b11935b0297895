"""Plain `tinyvm run rootfs.img -- claude` in a git repository, with a mock in the API's place."""

import io
import json
import os
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import search
from debian import DEBIAN, KEY, PATIENT, DebianCase
from harness import PATIENCE, wait_until
from mock_api import LOGIN_CODE
from mocks.resolver import addresses
from world import API, SECOND

RUN = ("run", "--boot-timeout", f"{PATIENCE}s", *PATIENT)
PROMPT = ("-p", "Do the work.", "--dangerously-skip-permissions")
# The tool call waits at its end, so that the test can search the sandbox while Claude Code runs.
WORK = f"""echo edited >>notes && git commit -qam 'Edit the notes'
           curl -s https://second.test; curl -s https://{SECOND}; curl -s http://{SECOND}
           env >~/environment; sync; echo "$ANTHROPIC_API_KEY" >.placeholder; mv .placeholder placeholder
           until test -e searched; do sleep 1; done; echo done"""


def npm_package(files):
    manifest = {"name": "answer", "version": "1.0.0"}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in ("package.json", json.dumps(manifest)), ("index.js", "console.log('from npm')"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    version = {**manifest, "dist": {"tarball": "https://api.test/npm/answer.tgz"}}
    listing = {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    files["/npm/answer"] = "application/json", json.dumps(listing).encode()
    files["/npm/answer.tgz"] = "application/gzip", archive.getvalue()


def pip_package(files):
    archive, wheel = io.BytesIO(), "/files/answer-1.0-py3-none-any.whl"
    with zipfile.ZipFile(archive, "w") as contents:
        contents.writestr("answer.py", "print('from pip')")
        contents.writestr("answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n")
        contents.writestr("answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        contents.writestr("answer-1.0.dist-info/RECORD", "")
    files["/simple/answer/"] = "text/html", f'<!DOCTYPE html><a href="{wheel}">answer</a>'.encode()
    files[wheel] = "application/zip", archive.getvalue()


class Project(DebianCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(self.remove_sandboxes)
        self.addCleanup(self.keep_the_images_copy)
        self.project = self.make_repository(self._testMethodName)

    def keep_the_images_copy(self):
        """It takes long to make, and would go with its last link."""
        for copy in Path(self.home, "bases").glob("*"):
            os.link(copy, f"{self.project}.img")

    def test_claude_edits_and_commits_with_a_key_that_it_never_has(self):
        world = self.world
        world.api.command = WORK
        claude = self.spawn(*RUN, DEBIAN, "--", "claude", *PROMPT, stdin=subprocess.DEVNULL, cwd=self.project,
                            env={**self.env, "ANTHROPIC_API_KEY": KEY, "SSL_CERT_FILE": world.ca})
        wait_until(lambda: (self.project / "placeholder").exists() or claude.poll() is not None, "the tool call")
        self.assertIsNone(claude.poll(), claude.returncode is None or claude.communicate())
        placeholder = (self.project / "placeholder").read_text().strip()
        self.name = self.tinyvm("ls", "-q").stdout.decode().strip()
        found = {process: search.in_memory(pid, KEY, placeholder)
                 for process, pid in self.inspect(self.name)["pids"].items()}
        self.assertIn(placeholder, found["monitor"])
        self.assertEqual([process for process in found if KEY in found[process]], ["broker"])
        (self.project / "searched").touch()
        output, remarks = claude.communicate(timeout=PATIENCE)

        self.assertEqual((claude.returncode, output), (0, b"The command printed: done\n"), remarks)
        self.assertEqual([request["headers"]["x-api-key"] for request in self.assert_one_turn(world.api)], [KEY] * 2)
        self.assertEqual(self.git("log -1 --format=%an:%s", self.project), "Ada:Edit the notes\n")
        self.assertEqual(self.git("show HEAD:notes", self.project), "first\nedited\n")
        self.assertEqual(search.in_files(self.scratch, KEY), set())
        self.assertEqual(search.in_files(self.home, placeholder), {placeholder})
        self.assertIn("secret ANTHROPIC_API_KEY sent", self.network_log())
        self.assertNotIn(KEY.encode(), remarks)
        self.assertIn(f"tinyvm allow {self.name} second.test {SECOND}:443 {SECOND}:80\n", remarks.decode())
        self.assertNotIn("second.test", world.resolver.seen)
        self.assert_untouched(world.second, world.second_https)

    def test_a_login_made_in_the_guest_is_refreshed_and_stays_there(self):
        api = self.world.api
        api.command = "echo working"
        self.world.resolver.names["platform.claude.com"] = addresses(API)
        claude = (*RUN, "--ca", self.world.ca, DEBIAN, "--", "claude")
        terminal = self.on_terminal(*claude, "auth", "login", columns=1000, cwd=self.project)
        terminal.expect(b"Paste code")
        # The state ends the address, in some versions without its name.
        state = re.search(rb"/authorize\?(?:[!-~]*state=)?([\w-]+)", terminal.output)[1]
        terminal.type(LOGIN_CODE.encode() + b"#" + state + b"\r")
        self.assertEqual(terminal.finish(), 0, terminal.output)

        self.assertEqual(self.tinyvm(*claude, *PROMPT, cwd=self.project).stdout, b"The command printed: working\n")
        grants = [request["body"]["grant_type"] for request in api.requests() if request["path"] == "/v1/oauth/token"]
        self.assertEqual(grants[:2], ["authorization_code", "refresh_token"])
        self.assertEqual(self.assert_one_turn(api)[1]["headers"]["authorization"],
                         f"Bearer {api.tokens['access_token']}")
        token = api.tokens["refresh_token"]
        self.assertEqual([search.in_files(folder, token) for folder in (self.home, self.env["HOME"], self.project)],
                         [{token}, set(), set()])

    def test_npm_and_pip_install_from_the_hosts_mirrors(self):
        npm_package(self.world.https.files)
        pip_package(self.world.https.files)
        script = """npm install --no-audit --no-update-notifier answer >&2; node -e 'require("answer")'
                    pip install --timeout 300 --target lib answer >&2; PYTHONPATH=lib python3 -m answer"""
        result = self.tinyvm(*RUN, "--rm", "--profile", "claude", "--ca", self.world.ca, DEBIAN, "--",
                             "bash", "-ec", script, cwd=self.project)
        self.assertEqual(result.stdout, b"from npm\nfrom pip\n")
        self.assertNotIn(b"denied", result.stderr)
