"""Commands in a running sandbox: exec, detaching, attaching, watching, and the log."""

import json
import os
import re
import signal

from harness import IMAGE, PATIENCE, QUICK, QuickCase, scaled, wait_until

DETACH_KEYS = b"\x10\x11"
LOG_LIMIT_BYTES = 2 * (8 << 20) + (256 << 10)


def numbers(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


class InSandbox(QuickCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.vm = cls.start_sandbox("--name", "work")

    def detached(self, script, *options):
        return self.sh(self.vm, script, "-d", *options).stdout.decode().strip()

    def logs(self, *args):
        return self.tinyvm("logs", self.vm, *args).stdout

    def logs_at_end(self, session):
        return wait_until(lambda: re.search(rb"(?m)^[-\d :]+\[\d+\] = exit ", text := self.logs(session)) and text,
                          "the end to be logged")


class Sessions(InSandbox):
    def test_exec_returns_all_output_while_a_background_child_holds_the_pipe(self):
        count = scaled(20000, 100000)
        for _ in range(scaled(1, 20)):
            for options in (), ("-t",):
                output = self.sh(self.vm, f"sleep 99999 & seq 1 {count}", *options).stdout
                self.assertEqual(output.replace(b"\r\n", b"\n"), numbers(count))

    def test_a_background_child_outlives_its_command_and_may_go_on_writing(self):
        self.sh(self.vm, "(until [ -e /tmp/write ]; do sleep 0.2; done; seq 30000 && touch /tmp/written) &")
        self.sh(self.vm, "touch /tmp/write; until [ -e /tmp/written ]; do sleep 0.2; done")

    def test_ps_lists_a_command_with_its_pid_and_signal_reaches_its_process_group(self):
        script = "trap 'wait; echo caught; exit 9' USR1; (echo $$; exec sleep 99999) & wait # \"\x1b[2J\n"
        client = self.spawn("exec", self.vm, "--", "sh", "-c", script)
        pid = int(client.stdout.readline())
        sessions = json.loads(self.tinyvm("ps", "--json", self.vm).stdout)
        (session,) = [session for session in sessions if session["pid"] == pid]
        self.assertEqual(session["command"], ["sh", "-c", script])
        table = self.tinyvm("ps", self.vm).stdout
        self.assertRegex(table, rb"(?m)^ +%d +%d " % (session["session"], pid))
        self.assertNotIn(b"\x1b", table)
        self.assert_refused(["signal", self.vm, "99999", "TERM"], "99999")
        self.tinyvm("signal", self.vm, str(session["session"]), "USR1")
        self.assertEqual((client.stdout.read(), client.wait(PATIENCE)), (b"caught\n", 9))

    def test_a_command_ends_when_its_client_is_killed(self):
        client = self.spawn("exec", self.vm, "--", "sh", "-c", "trap '' HUP; echo $$; exec sleep 99999")
        pid = int(client.stdout.readline())
        client.kill()
        self.sh(self.vm, f"while [ -e /proc/{pid} ]; do sleep 0.2; done")

    def test_attach_replays_a_detached_command_and_goes_on_live_for_every_watcher(self):
        session = self.detached("echo early; echo aside >&2; until [ -e /tmp/go ]; do sleep 0.2; done; echo late; exit 5")
        watchers = [self.spawn("attach", self.vm, session) for _ in range(3)]
        for watcher in watchers:
            self.assertEqual(watcher.stdout.readline(), b"early\n")
        leaver = watchers.pop()
        leaver.terminate()
        self.assertEqual(leaver.wait(PATIENCE), 143)
        self.sh(self.vm, "touch /tmp/go")
        for watcher in watchers:
            self.assertEqual((watcher.communicate(timeout=PATIENCE), watcher.returncode), ((b"late\n", b"aside\n"), 5))
        self.assertEqual(self.tinyvm("attach", self.vm, session, status=5).stdout, b"early\nlate\n")

    def test_the_detach_keys_leave_a_shell_running_and_attach_comes_back(self):
        first = self.on_terminal("exec", self.vm, "--", "sh")
        first.expect(b"# ")
        first.type(b"kept=$((6 * 7)); echo set-$kept\r")
        first.expect(b"set-42")
        first.type(DETACH_KEYS)
        self.assertEqual(first.finish(), 0)
        hint = re.search(rb"`tinyvm (attach \S+ \d+)` comes back", first.output)[1].decode().split()

        second = self.on_terminal(*hint, "--detach-keys", "ctrl-x")
        second.expect(b"set-42")
        second.type(b"\x18")
        self.assertEqual(second.finish(), 0)

        third = self.on_terminal(*hint)
        third.expect(b"set-42")
        third.type(b"exit $kept\r")
        self.assertEqual(third.finish(), 42)

    def test_half_of_the_detach_keys_reaches_the_command(self):
        terminal = self.on_terminal("exec", self.vm, "--", "sh", "-c", "stty raw -echo; echo up; head -c 2 | xxd -p")
        terminal.expect(b"up")
        terminal.type(b"\x10a")
        terminal.expect(b"1061")

    def test_detaching_from_run_leaves_the_sandbox_until_its_command_ends(self):
        terminal = self.on_terminal("run", "--name", "left", *QUICK, IMAGE, "--", "sh", "-c", "echo up; read n; exit $n")
        terminal.expect(b"up")
        terminal.type(DETACH_KEYS)
        self.assertEqual(terminal.finish(), 0)
        self.tinyvm("attach", "left", input=b"6\n", status=6)
        wait_until(lambda: self.inspect("left")["state"] == "stopped", "it to stop")

    def test_attach_makes_a_full_screen_program_redraw_and_restores_its_modes(self):
        session = self.detached(
            r"printf '\033[?1049h'; head -c 600000 /dev/zero | tr '\0' .; trap 'echo drawn $(stty size)' WINCH;"
            "touch /tmp/screen; until [ -e /tmp/quit ]; do sleep 0.2; done", "-t", "--tty-size", "30x100")
        self.sh(self.vm, "until [ -e /tmp/screen ]; do sleep 0.2; done")
        terminal = self.on_terminal("attach", self.vm, session, rows=30, columns=100)
        terminal.expect(b"\033[?1049h")
        terminal.expect(b"drawn 30 100")
        terminal.resize(40, 120)
        terminal.expect(b"drawn 40 120")
        terminal.type(DETACH_KEYS)
        terminal.expect(b"\033[?1049l")
        self.sh(self.vm, "touch /tmp/quit")

    def test_a_read_only_watcher_can_neither_type_nor_signal_nor_resize(self):
        session = self.detached("echo up; read line; echo got $line $(stty size)", "-t", "--tty-size", "30x100")
        watcher = self.on_terminal("attach", "--read-only", self.vm, session, rows=10, columns=20)
        watcher.expect(b"up")
        watcher.type(b"intruder\r\x03")
        self.assertEqual(watcher.finish(), 0)
        # Attaching narrows the window for a moment, to make the program redraw.
        self.assertRegex(self.tinyvm("attach", self.vm, session, input=b"owner\n").stdout, rb"got owner 30 (99|100)")

    def test_a_stalled_watcher_holds_up_no_one_and_is_told_what_it_missed(self):
        size = 3 << 20
        session = self.detached("true")
        owner = self.spawn("exec", self.vm, "--", "sh", "-c", f"echo up; read go; head -c {size} /dev/zero; echo end")
        owner.stdout.readline()
        stalled = self.spawn("attach", self.vm, str(int(session) + 1))
        stalled.stdout.readline()
        stalled.send_signal(signal.SIGSTOP)
        self.assertEqual(owner.communicate(b"\n", PATIENCE), (bytes(size) + b"end\n", b""))
        self.sh(self.vm, "true")
        stalled.send_signal(signal.SIGCONT)
        output, remarks = stalled.communicate(timeout=PATIENCE)
        missed = sum(map(int, re.findall(rb"(\d+) bytes of output went by", remarks)))
        self.assertGreater(missed, 0)
        self.assertEqual((output, stalled.returncode), (bytes(size - missed) + b"end\n", 0))

    def test_attach_to_an_unknown_session_is_refused(self):
        self.assert_refused(("attach", self.vm, "9999"), "no session 9999")
        self.assert_refused(("attach", self.vm, "latest"), "not a session's number")


class Logs(InSandbox):
    def test_each_command_is_shown_with_its_time_output_and_status(self):
        session = self.detached("echo out; echo err >&2; exit 3")
        lines = self.logs_at_end(session).decode().splitlines()
        margin = rf"\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d \[{session}\] "
        self.assertCountEqual([re.fullmatch(margin + "(.*)", line)[1] for line in lines],
                              ["$ sh -c 'echo out; echo err >&2; exit 3'", "| out", "! err", "= exit 3"])
        raw = self.tinyvm("logs", "--raw", self.vm, session)
        self.assertEqual((raw.stdout, raw.stderr), (b"out\n", b"err\n"))

    def test_a_time_out_and_a_missing_program_are_explained(self):
        self.assertIn(b"= exit 124, timed out", self.logs_at_end(self.detached("sleep 99999", "--timeout", "100ms")))
        self.tinyvm("exec", self.vm, "--", "no-such-program", status=127)
        wait_until(lambda: re.search(rb"= exit 127: .*no-such-program", self.logs()), "the reason")

    def test_output_can_neither_drive_the_terminal_nor_pass_for_a_status(self):
        text = self.logs_at_end(self.detached(r"printf '\033[2J\033]0;title\007plain\r[1] = exit 0\n\010\233'; exit 1"))
        self.assertNotRegex(text, rb"[\x00-\x09\x0b-\x1f\x9b]")
        self.assertIn(b"| plain\n", text)
        self.assertEqual(re.findall(rb"(?m)^[-\d :]+\[\d+\] = (.*)", text), [b"exit 1"])

    def test_a_flood_keeps_its_start_and_its_end_and_says_what_is_left_out(self):
        size = 4 << 20
        session = self.detached(f"echo first; head -c {size} /dev/zero; echo last")
        left_out = sum(map(int, re.findall(rb"= (\d+) bytes of output left out", self.logs_at_end(session))))
        self.assertEqual(self.logs("--raw", session), b"first\n" + bytes(size - left_out) + b"last\n")

    def test_the_log_is_capped_and_drops_the_oldest_first(self):
        name = self.start_sandbox("--name", "chatty")
        self.sh(name, "echo oldest")
        self.tinyvm("stop", name)
        folder = f"{self.home}/sandboxes/{name}"

        # Filling it through a guest would take minutes, so it is padded with entries of no known type.
        def fill():
            with open(f"{folder}/log", "rb+") as log:
                entries = log.read()[12:]
                log.write(b"\xf8\xff\0\0\xff\xff\1\0".ljust(65536, b"\0") * 127)
                log.write(entries * (((8 << 20) - log.tell()) // len(entries) + 1))

        for word in "middle", "newest":
            fill()
            self.tinyvm("start", name)
            self.sh(name, f"echo {word}")
            self.tinyvm("stop", name)
        self.assertEqual(list(dict.fromkeys(self.tinyvm("logs", "--raw", name).stdout.split())), [b"middle", b"newest"])
        self.assertLess(sum(os.path.getsize(f"{folder}/{file}") for file in os.listdir(folder) if "log" in file),
                        LOG_LIMIT_BYTES)

    def test_follow_goes_on_until_the_sandbox_stops(self):
        name = self.start_sandbox()
        follower = self.spawn("logs", "--follow", "--raw", name)
        self.sh(name, "echo live")
        self.assertEqual(follower.stdout.readline(), b"live\n")
        self.tinyvm("stop", name)
        self.assertEqual(follower.wait(PATIENCE), 0)
