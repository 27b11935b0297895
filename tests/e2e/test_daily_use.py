"""What makes a project's sandbox pleasant from day to day."""

import json
import os
import re
from pathlib import Path

from harness import IMAGE, PATIENCE, SMALL, TINYVM, Case, Terminal, wait_until
from repository import write

AGENT = ("--per-project", "--workspace", "--user", "user", "--net", "none")


class ProjectCase(Case):
    def setUp(self):
        self.project = Path(self.scratch, self._testMethodName[-30:])
        self.project.mkdir()
        self.addCleanup(self.remove_sandboxes)

    def command(self, script, *options, image=IMAGE):
        return ("run", *self.shape, *AGENT, *options, image, "--", "sh", "-c", script)

    def agent(self, *args, **keywords):
        return self.tinyvm(*self.command(*args, **keywords), cwd=self.project)

    def only_name(self):
        (name,) = self.tinyvm("ls", "-q").stdout.decode().split()
        return name


class Running(ProjectCase):
    def test_the_hosts_changes_raise_inotify_events_and_the_guests_own_raise_no_more(self):
        write(self.project / "src/old", "old\n")
        os.utime(self.project / "src/old", (1000, 1000))
        guest = self.spawn(*self.command("watch_events src", "--hide", ".env"), cwd=self.project)

        def events_until(last):
            events = []
            while (line := guest.stdout.readline().decode()) != f"{last}\n":
                self.assertTrue(line, events)
                events.append(line.rstrip("\n"))
            return events

        events_until("ready")
        write(self.project / "src/.env", "secret\n")
        self.sh(self.only_name(), "echo guest >src/own")
        self.assertEqual(events_until("closed own"), ["created own", "modified own"])
        (self.project / "src/old").write_text("new\n")
        stamp = (self.project / "src/old").stat().st_ctime_ns
        self.assertEqual(set(events_until("closed old")) - {"modified "}, {"modified old"})
        self.assertEqual((self.project / "src/old").stat().st_ctime_ns, stamp)
        write(self.project / "saved", "saved\n")
        (self.project / "saved").rename(self.project / "src/new")
        events_until("closed new")
        (self.project / "src/new").unlink()
        events_until("modified ")
        self.assertEqual(self.tinyvm("diff", "--stat", cwd=self.project).stdout, b"A src/own\n")

    def test_a_port_is_announced_unless_it_is_published(self):
        guest = self.spawn(*self.command("httpd -p 3001; httpd -p 127.0.0.1:3000; read _", "-p", "0:3001"), cwd=self.project)
        line = next(line for line in guest.stderr if b"listens" in line).decode()
        self.assertIn("port 3000", line)
        self.assertIn(b"http://", self.tinyvm(*re.search("`tinyvm (.*)`", line)[1].split()).stdout)
        self.assertNotIn(b"listens", guest.communicate(b"\n", timeout=PATIENCE)[1])

    def test_a_closed_terminal_leaves_the_agent_running_and_the_same_command_attaches(self):
        def open_terminal():
            terminal = Terminal()
            terminal.start([TINYVM, *self.command("while echo pid $$; read line; do echo got $line; done",
                                                  "--detach-on-hangup")], env=self.env, cwd=self.project)
            self.addCleanup(terminal.process.kill)
            terminal.expect(b"pid ")
            terminal.expect(b"\n")
            return terminal, re.search(rb"pid \d+", terminal.output)[0]

        pids = set()
        for word in b"one", b"two":
            terminal, pid = open_terminal()
            pids.add(pid)
            terminal.type(word + b"\r")
            terminal.expect(b"got " + word)
            os.close(terminal.slave)
            os.close(terminal.master)
            terminal.process.wait(PATIENCE)
            wait_until(lambda: b"detached" in self.tinyvm("ps", cwd=self.project).stdout, "the client to go")
        terminal, pid = open_terminal()
        self.assertEqual(pids, {pid})
        terminal.type(b"\x04")
        self.assertEqual(self.closed_at_end(terminal).finish(), 0)
        wait_until(lambda: self.inspect(self.only_name())["state"] == "stopped", "the sandbox to stop")


class Home(ProjectCase):
    def make_image(self, version):
        self.run_guest(f"echo {version} >/version", *SMALL, "--name", "maker")
        self.tinyvm("image", "export", "maker", f"{self.scratch}/new.img")
        self.tinyvm("rm", "maker")
        os.rename(f"{self.scratch}/new.img", f"{self.scratch}/rootfs.img")
        return f"{self.scratch}/rootfs.img"

    def test_a_rebuilt_image_is_taken_up_and_the_home_and_the_old_disk_are_kept(self):
        image = self.make_image(1)
        self.agent("mkdir -m 700 ~/.agent; echo login >~/.agent/token; echo tool >/tmp/tool; echo >made; echo >.mcp.json",
                   "--hide", ".env", image=image)
        name = self.only_name()
        os.utime(image)
        self.assertEqual(self.agent("cat /tmp/tool", image=image).stdout, b"tool\n")
        self.make_image(2)
        result = self.agent("cat /version ~/.agent/token; stat -c %U%a ~/.agent; ls -A /tmp .", image=image)
        self.assertEqual(result.stdout.split(), b"2 login user700 .: .mcp.json made /tmp:".split())
        self.assertIn(f"`tinyvm rm {name}-old1`".encode(), result.stderr)
        self.assertEqual(self.tinyvm("cp", f"{name}-old1:/tmp/tool", "/dev/stdout").stdout, b"tool\n")
        self.assertEqual(self.tinyvm("cp", ".:/home/user/.agent/token", "/dev/stdout", cwd=self.project).stdout, b"login\n")
        self.assertEqual(self.inspect(name)["settings"]["hide"], [".env"])
        self.assertIn(b"mkdir -m 700", self.tinyvm("logs", name).stdout)
        self.assertNotIn(b"rebuilt", self.agent("true", image=image).stderr)
        self.tinyvm("undo", name)
        self.assertEqual(os.listdir(self.project), [])

    def test_one_login_serves_the_projects_that_ask_for_it(self):
        user = Path(self.env["HOME"])
        write(user / ".config/tinyvm/profiles/agent.ini",
              "[sandbox]\nlogin-variable = AGENT_HOME\nlogin-file = ~/RULES.md\nset-up = echo set >~/up\n")
        write(user / "RULES.md", "rules\n")
        self.agent("echo token >$AGENT_HOME/login; mkdir $AGENT_HOME/.git", "--profile", "agent", "--shared-login")
        (self.project.parent / "second").mkdir()
        self.project = self.project.parent / "second"
        self.assertEqual(self.agent("echo ${AGENT_HOME-none}; cat ~/up", "--profile", "agent").stdout, b"none\nset\n")
        for options in ["--shared-login"], []:
            self.assertEqual(self.agent("pwd; cd $AGENT_HOME; cat login RULES.md", "--profile", "agent", *options).stdout.decode(),
                             f"{self.project}\ntoken\nrules\n")
        self.assert_refused(self.command("true", "--shared-login"), "login-variable", cwd=self.project)

    def test_ls_and_df_show_where_the_space_went(self):
        (self.project / "large").write_bytes(os.urandom(3 << 20))
        self.agent("cp large ~; rm large")
        name = self.only_name()
        rows = {row["kind"]: row for row in json.loads(self.tinyvm("df", "--json").stdout)}
        for kind in "sandbox", "checkpoints":
            self.assertEqual(rows[kind]["name"], name)
            self.assertGreaterEqual(rows[kind]["bytes"], 3 << 20)
        self.assertIn("image-copy", rows)
        self.assertEqual(self.inspect(name)["stored_bytes"], rows["sandbox"]["bytes"] + rows["checkpoints"]["bytes"])
        self.assertRegex(self.tinyvm("df").stdout.decode(), rf"3.0M  checkpoints  {name}\n(.*\n)*.* in all\n\Z")
        self.assertRegex(self.tinyvm("ls").stdout.decode(), rf"\d\.\dM  {self.project}\n\Z")


class Logs(Case):
    SCREEN = r"""printf '\033[?1049h\033[?25l\033[2;8Hworld\033[2;1Hhello,\033[1;1H\342\234'; sleep 0.1; printf '\223 title'
                 printf '\033[3;30H0123456789'; sleep 0.1; printf '\033[?1049lbye\n'"""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_sandbox("--name", "logged")
        cls.sh("logged", cls.SCREEN, "--tty", "--tty-size", "10x35")
        cls.sh("logged", r"seq 3; printf 'bad \377\033\n' >&2; exit 3", status=3)
        cls.tinyvm("stop", "logged")

    def logs(self, *options):
        return self.tinyvm("logs", "logged", *options).stdout.decode()

    def test_a_full_screen_session_is_shown_as_its_reader_saw_it(self):
        self.assertEqual(re.findall(r"\[1\] \| (.*)", self.logs()),
                         ["✓ title", "hello, world", " " * 29 + "012345", "6789", "bye"])

    def test_a_recording_has_the_size_and_every_byte(self):
        header, *events = map(json.loads, self.logs("--asciicast").splitlines())
        self.assertEqual([header[key] for key in ("version", "width", "height")], [2, 35, 10])
        self.assertEqual("".join(data for _, _, data in events).encode(), self.tinyvm("logs", "--raw", "logged", "1").stdout)
        self.assert_refused(["logs", "--asciicast", "logged", "2"], "no such session on a terminal")

    def test_json_has_each_line(self):
        lines = [json.loads(line) for line in self.logs("--json", "2").splitlines()]
        self.assertEqual([lines[0]["command"][:2], lines[-1]["status"]], [["sh", "-c"], 3])
        self.assertCountEqual([(line["type"], line["text"]) for line in lines[1:-1]],
                              [("stdout", "1"), ("stdout", "2"), ("stdout", "3"), ("stderr", "bad \ufffd")])

    def test_tail_and_since_choose_the_start(self):
        whole = self.logs().splitlines()
        for count in 0, 3, 1000:
            self.assertEqual(self.logs("--tail", str(count)).splitlines(), whole[max(len(whole) - count, 0):])
        self.assertEqual(self.logs("--raw", "-n", "1", "1"), self.logs("--raw", "1"))
        for since, lines in ("1d", whole), (whole[0][:19], whole), ("2099-01-01", []):
            self.assertEqual(self.logs("--since", since).splitlines(), lines)
        self.assert_refused(["logs", "--since", "yesterday", "logged"], "--since 'yesterday'", "2h")
        self.assert_refused(["logs", "--tail", "-1", "logged"], "whole number")
