"""A command gets a terminal like the user's, and the user's is left as it was found."""

import fcntl
import signal
import termios

from harness import DEFAULT_SIGNALS, IMAGE, SMALL, TINYVM, Case, Terminal


class OnATerminal(Case):
    def test_a_shell_answers_on_a_terminal(self):
        terminal = self.on_terminal("run", *SMALL, "busybox")
        terminal.expect(b"# ")
        terminal.type(b"sh -c 'echo sleep$((1 + 1)); exec sleep 9999'\r")
        terminal.expect(b"sleep2")
        terminal.type(b"\x03")
        terminal.expect(b"# ")
        terminal.type(b"exit $((6 * 7))\r")
        self.assertEqual(terminal.finish(), 42)

    def test_the_size_is_right_from_the_start_and_follows_the_window(self):
        script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.2; done"
        terminal = self.on_terminal("run", *SMALL, IMAGE, "--", "sh", "-c", script, rows=50, columns=132)
        terminal.expect(b"\n")
        terminal.resize(30, 100)
        self.assertEqual(terminal.finish(), 0)
        self.assertEqual(terminal.output, b"50 132\r\n30 100\r\n")

    def test_every_key_reaches_a_raw_command(self):
        keys = bytes(range(256))
        script = "stty raw -echo; echo ready; head -c 256"
        terminal = self.on_terminal("run", *SMALL, "--detach-keys", "none", IMAGE, "--", "sh", "-c", script)
        terminal.expect(b"ready\n")
        terminal.type(keys)
        self.assertEqual(terminal.finish(), 0)
        self.assertEqual(terminal.output, b"ready\n" + keys)

    def test_no_tty_gives_pipes_even_on_a_terminal(self):
        terminal = self.on_terminal("run", *SMALL, "-T", IMAGE, "--", "sh", "-c", "test ! -t 0 -a ! -t 1 -a ! -t 2")
        self.assertEqual(terminal.finish(), 0)


class Restoring(Case):
    def setUp(self):
        self.terminal = Terminal()
        self.addCleanup(self.terminal.close)
        # Not the default, so that merely resetting the terminal does not pass.
        modes = termios.tcgetattr(self.terminal.slave)
        modes[6][termios.VERASE] = b"\x08"
        termios.tcsetattr(self.terminal.slave, termios.TCSANOW, modes)
        self.before = self.state()

    def state(self):
        return termios.tcgetattr(self.terminal.slave), fcntl.fcntl(self.terminal.slave, fcntl.F_GETFL)

    def start(self, *args):
        return self.terminal.start([*DEFAULT_SIGNALS, TINYVM, "run", *SMALL, *args], env=self.env, cwd=self.scratch)

    def start_raw(self, script):
        process = self.start(IMAGE, "--", "sh", "-c", f"echo ready; read key; {script}")
        self.terminal.expect(b"ready")
        self.assertNotEqual(self.state(), self.before)
        return process

    def assert_restored(self, status):
        self.assertEqual(self.terminal.finish(), status, self.terminal.output)
        self.assertEqual(self.state(), self.before)

    def test_after_a_normal_exit(self):
        self.start_raw("true")
        self.terminal.type(b"\r")
        self.assert_restored(0)

    def test_after_a_bad_image(self):
        self.start(self.make_file("zeros.img", size=1 << 20))
        self.assert_restored(125)

    def test_after_a_panic_in_a_full_screen_program(self):
        self.start_raw(r"printf '\033[?1049h\033[?25ldrawn'; read key; echo c >/proc/sysrq-trigger")
        self.terminal.type(b"\r")
        self.terminal.expect(b"drawn")
        self.terminal.type(b"\r")
        self.assert_restored(125)
        self.assertIn(b"\033[?1049l", self.terminal.output)
        self.assertIn(b"\033[?25h", self.terminal.output)
        self.assertRegex(self.terminal.output, rb"tinyvm: [^\n]*panicked[^\n]*\r\n\Z")

    def test_after_sigterm(self):
        self.start_raw("true").terminate()
        self.assert_restored(128 + signal.SIGTERM)

    def test_after_sighup(self):
        self.start_raw("true").send_signal(signal.SIGHUP)
        self.assert_restored(128 + signal.SIGHUP)
