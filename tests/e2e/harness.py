"""What end-to-end tests share: the programs under test, a home of their own, and ways to wait."""

import fcntl
import json
import os
import select
import shutil
import struct
import subprocess
import tempfile
import termios
import time
import unittest
from pathlib import Path

# A build folder, or a copy of one. tests/e2e/run.sh sets it.
BUILD = os.environ["TINYVM_TEST_BUILD"]
TINYVM = f"{BUILD}/bin/tinyvm"
# BusyBox, with the programs of tests/e2e/guest in /usr/local/bin.
IMAGE = f"{BUILD}/tests/guest.img"
KERNELS = f"{BUILD}/share/tinyvm/kernels"
SOURCE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# No test asserts on time. This only turns a hang into a failure, on the slowest host.
PATIENCE = int(os.environ.get("TINYVM_PATIENCE", 600))
# A small guest boots soonest, and a busy emulated host may be very slow.
SMALL_MACHINE = ("--mem", "128M", "--boot-timeout", f"{PATIENCE}s")
# With neither, the kind of start would depend on how soon a template gets made in the background.
COLD, WARM = ("--start", "cold"), ("--start", "warm")
SMALL = (*SMALL_MACHINE, *COLD)
# A launcher. The suite may have been started in the background or under nohup.
DEFAULT_SIGNALS = ("env", "--default-signal")


def scaled(quick, full):
    """A count or a size: the small one in `make test`, the whole one in `make soak`."""
    return full if os.environ.get("TINYVM_SOAK") else quick


# For tests that boot often and care little which kernel it is. In the lab, min boots in half the time.
QUICK = (*SMALL, "--kernel", scaled("min", "default"))


def with_mounts(script):
    """A launcher that runs the script in a mount namespace of its own, then drops the right to."""
    return ("unshare", "--map-root-user", "--mount", "sh", "-ec",
            f'{script}\nexec setpriv --bounding-set=-all "$@"', "sh")


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return value


def state_of(pid):
    """The kernel's letter for it, which is X if there is no such process."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_alive(pid):
    return state_of(pid) not in "XZ"


class Terminal:
    """A pseudo-terminal that is the controlling terminal of one program."""

    def __init__(self, rows=24, columns=80):
        self.master, self.slave = os.openpty()
        self.output = b""
        self.seen = 0
        self.process = None
        self.resize(rows, columns)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def start(self, argv, **options):
        self.process = subprocess.Popen(
            argv, stdin=self.slave, stdout=self.slave, stderr=self.slave, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **options)
        return self.process

    def type(self, keys):
        os.write(self.master, keys)

    def read(self, seconds=0.1):
        """False if nothing came."""
        ready = select.select([self.master], [], [], seconds)[0]
        if ready:
            self.output += os.read(self.master, 65536)
        return bool(ready)

    def expect(self, text):
        """Reads until the text appears after the last one that was expected."""
        deadline = time.monotonic() + PATIENCE
        while (at := self.output.find(text, self.seen)) < 0:
            over = self.process.poll() is not None or time.monotonic() > deadline
            if not self.read() and over:
                raise AssertionError(f"no {text!r} in {self.output[self.seen:][-2000:]!r}")
        self.seen = at + len(text)

    def finish(self):
        """Reads to the program's end, and returns its status."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None:
            if time.monotonic() > deadline:
                raise AssertionError(f"still running after {self.output[-2000:]!r}")
            self.read()
        while self.read(0):
            pass
        return self.process.returncode

    def close(self):
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()
        os.close(self.master)
        os.close(self.slave)


class Case(unittest.TestCase):
    """Each class has its own scratch folder and TINYVM_HOME, and ends with no sandbox left."""

    shape = (*SMALL, *WARM)

    @classmethod
    def setUpClass(cls):
        cls.scratch = tempfile.mkdtemp()
        cls.home = f"{cls.scratch}/home"
        cls.env = {"PATH": os.environ["PATH"], "HOME": f"{cls.scratch}/user", "TINYVM_HOME": cls.home}
        os.mkdir(cls.env["HOME"])
        cls.addClassCleanup(shutil.rmtree, cls.scratch, ignore_errors=True)
        cls.addClassCleanup(cls.remove_sandboxes)

    @classmethod
    def remove_sandboxes(cls):
        """A sandbox that goes by itself meanwhile makes `rm` leave the others."""
        while names := cls.tinyvm("ls", "-q").stdout.split():
            if b"nothing was done" not in cls.tinyvm("rm", "--force", *names, status=None).stderr:
                break

    @classmethod
    def tinyvm(cls, *args, status=0, input=b"", launcher=(), **options):
        """Runs the command to its end, and checks its status unless that is None.

        A launcher is a command that prepares something and then runs its other arguments.
        """
        options = {"env": cls.env, "cwd": cls.scratch, **options}
        result = subprocess.run([*launcher, TINYVM, *args], input=input, capture_output=True, timeout=PATIENCE,
                                **options)
        if status is not None and result.returncode != status:
            raise AssertionError(f"tinyvm {str(args)[:500]} exited {result.returncode}, not {status}\n"
                                 f"stdout: {result.stdout[-2000:]!r}\nstderr: {result.stderr[-4000:]!r}")
        return result

    @classmethod
    def run_guest(cls, script, *options, image=IMAGE, **keywords):
        """Boots a small guest for one shell script."""
        return cls.tinyvm("run", *cls.shape, *options, image, "--", "sh", "-c", script, **keywords)

    @classmethod
    def start_sandbox(cls, *options, image=IMAGE, **keywords):
        """Boots a small guest in the background, and returns its name. Sharing one saves boots."""
        return cls.tinyvm("run", "-d", *cls.shape, *options, image, **keywords).stdout.decode().strip()

    @classmethod
    def sh(cls, name, script, *options, **keywords):
        """Runs a shell script in a sandbox."""
        return cls.tinyvm("exec", *options, name, "--", "sh", "-c", script, **keywords)

    @classmethod
    def inspect(cls, name):
        return json.loads(cls.tinyvm("inspect", "--json", name).stdout)

    @classmethod
    def make_file(cls, name, data=b"", size=None):
        """Writes a file in the scratch folder, sparse up to the size, and returns its path."""
        with open(f"{cls.scratch}/{name}", "wb") as file:
            file.write(data)
            file.truncate(size)
        return file.name

    def stored_paths(self):
        """All that is in the home's folders, but for the cache of templates."""
        return [path for path in Path(self.home).glob("*/**/*") if path.parent.name != "templates"]

    def closed_at_end(self, thing):
        self.addCleanup(thing.close)
        return thing

    def spawn(self, *args, launcher=(), **options):
        """Starts the command on pipes. It is killed, if need be, when the test ends."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([*launcher, TINYVM, *args],
                                   **{"env": self.env, "cwd": self.scratch, **pipes, **options})
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def on_terminal(self, *args, rows=24, columns=80):
        terminal = Terminal(rows, columns)
        self.addCleanup(terminal.close)
        terminal.start([TINYVM, *args], env={**self.env, "TERM": "xterm"}, cwd=self.scratch)
        return terminal

    def assert_stays_awake(self, name, witness):
        """Both have the same --idle-pause. The witness falls asleep twice, and the other never."""
        def witness_sleeps():
            self.assertEqual(self.inspect(name)["state"], "running")
            return self.inspect(witness)["state"] == "idle"

        for _ in range(2):
            self.sh(witness, "true")
            wait_until(witness_sleeps, "the witness to be idle")
        self.assertEqual(self.inspect(name)["state"], "running")

    def assert_refused(self, args, *phrases, **options):
        """The command fails with 125, nothing on stdout, and one line that has every phrase."""
        result = self.tinyvm(*args, status=125, **options)
        self.assertEqual(result.stdout, b"")
        self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]+\n\Z")
        for phrase in phrases:
            self.assertIn(phrase.encode(), result.stderr)


class QuickCase(Case):
    shape = (*QUICK, *WARM)
