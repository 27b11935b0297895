"""The real Claude Code in a guest, with a mock API behind the virtual network and no profile."""

from debian import DEBIAN, KEY, PATIENT, ROOMY, DebianCase, past_first_run
from harness import SMALL

SETTINGS = ("--profile", "none", *ROOMY, *PATIENT, "-e", f"ANTHROPIC_API_KEY={KEY}",
            "-e", "ANTHROPIC_BASE_URL=http://api.anthropic.com")


class Claude(DebianCase):
    def test_a_prompt_on_a_pipe_completes_a_turn_with_a_tool_call(self):
        self.world.plain_api.command = "echo $((6 * 7)) $(id -un) >answer && cat answer"
        result = self.tinyvm("run", *SMALL, *SETTINGS, DEBIAN, "--", "claude", "-p",
                             "--dangerously-skip-permissions", input=b"Work out the answer.")
        self.assertEqual(result.stdout, b"The command printed: 42 agent\n")
        prompt, _ = self.assert_one_turn(self.world.plain_api)
        self.assertIn("Work out the answer.", str(prompt["body"]["messages"]))

    def test_the_screen_draws_and_takes_keys_on_a_terminal(self):
        self.world.plain_api.command = "touch made && echo answer$((6 * 7))"
        self.use_own_sandbox(*SETTINGS, image=DEBIAN)
        self.bash("mkdir project; cat >.claude.json", input=past_first_run("/home/agent/project"))
        terminal = self.on_terminal("exec", "-w", "/home/agent/project", self.name, "--", "claude",
                                    "--permission-mode", "default", rows=40, columns=120)
        terminal.expect(b"shortcuts")
        terminal.type(b"xylophone")
        terminal.expect(b"xylophone")
        terminal.type(b"\r")
        terminal.expect(b"proceed?")
        terminal.type(b"\r")
        terminal.expect(b"printed:")
        terminal.expect(b"answer42")
        terminal.type(b"/exit")
        terminal.expect(b"/exit")
        terminal.type(b"\r")
        self.assertEqual(terminal.finish(), 0)
        self.assertEqual(self.bash("ls project"), "made\n")
        prompt, _ = self.assert_one_turn(self.world.plain_api)
        self.assertIn("xylophone", str(prompt["body"]["messages"]))
