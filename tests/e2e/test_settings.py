"""Settings from --config and the command line, and what --help tells the user."""

import os
import re
from pathlib import Path

from harness import IMAGE, PATIENCE, SOURCE, Case
from tiny_kernels import IDLE, kernel, say

LONG = "x" * 5000
CLEAN = f"""[sandbox]
cpus = 3
mem = 96M
env = GREETING=hello world
env = URL=http://host/#part;more
env = LONG={LONG}
workdir = /tmp
"""
AS_TYPED = "\ufeff" + f"""; my sandbox
  [Sandbox]   # the only section

\tCPUs=3 ; three of them
    Memory = "96 MiB"
  env = 'GREETING=hello world'  # quoted
# {LONG}
  ENV = URL=http://host/#part;more
  env = LONG="{LONG}"
  workdir: /tmp   """.replace("\n", "\r\n")


class Config(Case):
    def settings(self, *options):
        """What a sandbox is started with. Its kernel does nothing, since only the host's side matters."""
        idle = self.make_file("idle", kernel(say(b"!") + IDLE))
        process = self.spawn("boot", "--name", "probe", "--kernel", idle, *options)
        self.assertEqual(process.stdout.read(1), b"!")
        settings = self.inspect("probe")["settings"]
        process.terminate()
        process.wait(PATIENCE)
        return settings

    def test_a_file_as_people_type_it_reads_like_a_clean_one(self):
        clean, typed = (self.settings("--config", self.make_file("a.ini", text.encode())) for text in (CLEAN, AS_TYPED))
        self.assertEqual(typed, clean)
        self.assertEqual(clean["env"], ["GREETING=hello world", "URL=http://host/#part;more", f"LONG={LONG}"])

    def test_options_beat_the_file_wherever_they_stand_and_lists_append(self):
        os.makedirs(f"{self.scratch}/project")
        os.symlink(IMAGE, f"{self.scratch}/project/root.img")
        self.make_file("project/vm.ini", f"{CLEAN}image = root.img\nuser = user\nboot-timeout = {PATIENCE}\n".encode())
        result = self.tinyvm("run", "-w", "/etc", "--cpus", "1", "-e", "OWN=1", "--config", "project/vm.ini",
                             "--kernel", "min", "--", "sh", "-c", "echo $GREETING $OWN $PWD $USER $(nproc)")
        self.assertEqual(result.stdout, b"hello world 1 /etc user 1\n")

    def test_an_empty_value_clears_a_list(self):
        text = f"{CLEAN}env =\nenv = ONLY=1\n"
        self.assertEqual(self.settings("--config", self.make_file("a.ini", text.encode()))["env"], ["ONLY=1"])

    def test_sizes_are_read_as_people_write_them(self):
        for option, size in ("-m512MiB", "512M"), ("--memory=2g", "2G"), ("--mem=1.5G", "1536M"):
            self.assertEqual(self.settings(option)["mem"], size)

    def test_a_mistake_is_given_with_its_file_and_line(self):
        for text, *phrases in (
                (b"[sandbox]\r\n\r\nmemroy = 1G\r\n", "bad.ini:3", "'memroy'", "'mem"),
                (f"[sandbox]\n# {LONG}\ncpu = 2\n".encode(), "bad.ini:3", "'cpus'"),
                (b"[sandbox]\nmem = 512\n", "bad.ini:2", "512M"),
                (b"[sandbx]\nmem = 1G\n", "bad.ini:", "[sandbox]"),
                (b"mem = 1G\n", "bad.ini:1", "[sandbox]"),
                (b"[sandbox]\nmem\n", "bad.ini:2", "KEY = VALUE"),
                (b"[sandbox]\nenv = 'A=b\n", "bad.ini:2", "quote"),
                (b"[sandbox]\nconfig = bad.ini\n", "bad.ini", "without end"),
                ("[sandbox]\n".encode("utf-16"), "bad.ini", "UTF-8")):
            self.assert_refused(["run", "--config", self.make_file("bad.ini", text), IMAGE], *phrases)
        self.assert_refused(["run", "--config", "missing.ini", IMAGE], "missing.ini")


class Help(Case):
    def test_every_listed_command_has_help(self):
        commands = re.findall(r"(?m)^  (\w+) ", self.tinyvm("--help").stdout.decode())
        self.assertLessEqual({"run", "exec", "boot", "doctor"}, set(commands))
        for command in commands:
            result = self.tinyvm(command, "--help")
            self.assertEqual(result.stderr, b"")
            self.assertRegex(result.stdout.decode(), rf"\AUsage: tinyvm {command}\b")

    def test_the_reference_has_every_command(self):
        commands = [line.split()[0] for line in self.tinyvm("--help").stdout.decode().splitlines() if line[:2] == "  "]
        self.assertIn("hibernate", commands)
        reference = Path(SOURCE, "docs/command.md").read_text()
        self.assertEqual([name for name in commands if f"Usage: tinyvm {name}" not in reference], [])

    def test_help_lists_a_commands_own_options_with_their_defaults(self):
        text = self.tinyvm("help", "run").stdout.decode()
        self.assertRegex(text, r"-m, --mem SIZE .*default: 1G")
        self.assertNotIn("--offset", text)

    def test_version_is_one_line(self):
        self.assertRegex(self.tinyvm("--version").stdout, rb"\Atinyvm \d+\.\d+\.\d+\n\Z")
