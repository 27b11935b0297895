"""Each of the other real agents edits and commits under its shipped profile, with a key that it never has."""

import subprocess
from pathlib import Path

import search
from debian import DEBIAN, KEY, DebianCase
from harness import PATIENCE, wait_until
from mock_providers import DONE, HOSTS, Providers
from mocks import certs
from mocks.resolver import addresses
from world import UNUSED

GITHUB_KEY = "github_pat_" + "Made0up" * 3 + "A_" + "Made0up" * 8 + "Key"
# It waits at its end, so that the test can search the guest while the agent runs.
WORK = ("echo edited >>notes && git commit -qam 'Edit the notes' && touch committed;"
        " until test -e searched; do sleep 1; done")


class OtherAgents(DebianCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = Path(cls.scratch, "certificates")
        folder.mkdir()
        certs.make(folder, HOSTS)
        cls.bundle = cls.make_file("bundle.pem", Path(cls.world.ca).read_bytes() + (folder / "ca.pem").read_bytes())
        cls.providers = Providers(cls.world.bind("world", UNUSED, 443), folder / "server.pem")

    def check(self, variable, key, *command, last_words=DONE):
        project = self.make_repository(self._testMethodName)
        self.addCleanup(self.remove_sandboxes)
        self.world.resolver.names.update({host: addresses(UNUSED) for host in HOSTS})
        self.providers.key, self.providers.command, self.world.api.command = key, WORK, WORK
        self.providers.seen.clear()
        agent = self.spawn("run", "--rm", "--boot-timeout", f"{PATIENCE}s", DEBIAN, "--", *command, cwd=project,
                           stdin=subprocess.DEVNULL, env={**self.env, variable: key, "SSL_CERT_FILE": self.bundle})
        wait_until(lambda: (project / "committed").exists() or agent.poll() is not None, "the commit")
        self.assertIsNone(agent.poll(), agent.returncode is None or (
            agent.communicate(), [request["path"] for request in self.providers.requests()]))
        pids = self.inspect(self.tinyvm("ls", "-q").stdout.decode().strip())["pids"]
        found = {process: search.in_memory(pid, key, "Edit the notes") for process, pid in pids.items()}
        (project / "searched").touch()
        output, remarks = agent.communicate(timeout=PATIENCE)
        self.assertEqual(found["monitor"], {"Edit the notes"})
        self.assertEqual([process for process in found if key in found[process]], ["broker"])
        self.assertEqual(agent.returncode, 0, remarks)
        self.assertIn(last_words, output.decode())
        self.assertEqual(self.git("log -1 --format=%an:%s", project), "Ada:Edit the notes\n")
        self.assertEqual(self.git("show HEAD:notes", project), "first\nedited\n")
        self.assertEqual(search.in_files(self.scratch, key), set())

    def test_codex(self):
        self.check("OPENAI_API_KEY", "sk-made-up-key-0123456789", "codex", "exec", "--model", "mock",
                   "--dangerously-bypass-approvals-and-sandbox", "Do the work.")

    def test_gemini(self):
        self.check("GEMINI_API_KEY", "made-up-key-0123456789", "gemini", "--yolo", "--model", "mock", "-p", "Do the work.")

    def test_opencode(self):
        self.check("ANTHROPIC_API_KEY", KEY, "opencode", "run", "Do the work.", last_words="The command printed")

    def test_copilot(self):
        self.check("COPILOT_GITHUB_TOKEN", GITHUB_KEY, "copilot", "--allow-all", "-p", "Do the work.")
