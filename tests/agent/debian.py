"""What tests of the Debian image share: the image, the mock API, and Claude Code's settings."""

import json
import os
import subprocess
from pathlib import Path

from mock_api import Api
from world import API, NetworkCase

# rootfs.img with Bun, and less free space. `make test-agent` sets it.
DEBIAN = os.environ["TINYVM_TEST_DEBIAN"]
KEY = "sk-ant-made-up-key-0123456789abcdefghij"
ROOMY = ("--mem", "1G", "--user", "agent")
# Nothing may give up on a slow emulated host, or wait on services that have no mock.
PATIENT = ("-e", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "-e", "BASH_DEFAULT_TIMEOUT_MS=600000",
           "-e", "RES_OPTIONS=timeout:30 attempts:5")


def past_first_run(directory):
    """A ~/.claude.json in which the first-run screens have been answered."""
    return json.dumps({"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]},
                       "projects": {directory: {"hasTrustDialogAccepted": True}}}).encode()


class DebianCase(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        world = cls.world
        world.start_tls_mocks()
        if not hasattr(world, "api"):
            world.api = Api(world.bind("world", API, 443), KEY, world.certificate)
            world.plain_api = Api(world.bind("world", API, 80), KEY)
        # The profile takes its mirrors from these, and they are mocks.
        cls.env.update(npm_config_registry="https://api.test/npm/", PIP_INDEX_URL="https://api.test/simple/")
        Path(cls.env["HOME"], ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.invalid\n")

    @classmethod
    def make_repository(cls, name):
        folder = Path(cls.scratch, name)
        folder.mkdir()
        (folder / "notes").write_text("first\n")
        for command in "init -q", "add notes", "commit -qm Begin":
            cls.git(command, folder)
        return folder

    @classmethod
    def git(cls, command, folder):
        return subprocess.check_output(["git", *command.split()], cwd=folder, env=cls.env, text=True)

    def bash(self, script, *options, **keywords):
        """What a script prints in the sandbox. It stops at the first failure."""
        return self.tinyvm("exec", *options, self.name, "--", "bash", "-ec", script, **keywords).stdout.decode()

    def run_program(self, interpreter, source, *options):
        return self.tinyvm("exec", *options, self.name, "--", interpreter, "-", input=source.encode()).stdout.decode()

    def assert_one_turn(self, api):
        """Returns the turn's requests: the prompt, and the tool's result."""
        turn = [request for request in api.requests() if request["reply"] in ("tool_use", "final")]
        self.assertEqual([request["reply"] for request in turn], ["tool_use", "final"])
        return turn
