"""The shortest way through the whole product."""

from harness import Case


class Smoke(Case):
    def test_a_command_runs_in_a_guest_with_its_streams_and_status(self):
        result = self.run_guest("cat; echo err >&2; exit 7", input=b"in", status=7)
        self.assertEqual((result.stdout, result.stderr), (b"in", b"err\n"))

    def test_a_named_sandbox_keeps_its_disk_across_a_pause_and_a_stop(self):
        name = self.start_sandbox("--name", "kept")
        self.sh(name, "echo kept >/file")
        for verb in "pause", "resume", "stop", "start":
            self.tinyvm(verb, name)
        self.assertEqual(self.sh(name, "cat /file").stdout, b"kept\n")

    def test_a_shell_answers_on_a_terminal(self):
        terminal = self.on_terminal("run", "--mem", "128M", "busybox")
        terminal.expect(b"# ")
        terminal.type(b"exit $((6 * 7))\r")
        self.assertEqual(terminal.finish(), 42)
