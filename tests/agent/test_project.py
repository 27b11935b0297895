"""Plain `tinyvm run rootfs.img -- claude` in a git repository, with a mock in the API's place."""

import re
import subprocess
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


class Project(DebianCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(self.remove_sandboxes)
        self.project = Path(self.scratch, self._testMethodName)
        self.project.mkdir()
        (self.project / "notes").write_text("first\n")
        Path(self.env["HOME"], ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.invalid\n")
        for command in "init -q", "add notes", "commit -qm Begin":
            self.git(command)

    def git(self, command):
        return subprocess.check_output(["git", *command.split()], cwd=self.project, env=self.env, text=True)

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
        self.assertEqual(self.git("log -1 --format=%an:%s"), "Ada:Edit the notes\n")
        self.assertEqual(self.git("show HEAD:notes"), "first\nedited\n")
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
        state = re.search(rb"state=([\w-]+)", terminal.output)[1]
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
