"""Random commands cross on one sandbox, with signals, kills and a disk that fills, against a model.

TINYVM_ROUNDS and TINYVM_SEED choose how many rounds, and which. A seed fixes the commands and their
delays, but not how the host schedules them.
"""

import collections
import contextlib
import faulthandler
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

from harness import PATIENCE, TINYVM, is_alive, scaled, wait_until
from small_home import SmallHome
from test_faults import read

SHAPE = ("--mem", "64M", "--kernel", "min", "--start", "warm", "--boot-timeout", f"{PATIENCE}s")
MIB = 1 << 20
# A token is a file in /data that holds its own name. The word TOKEN stands for a new one.
COMMANDS = {
    "write": ["exec", "box", "--", "sh", "-c", "echo TOKEN >/data/TOKEN"],
    "sync": ["exec", "box", "--", "sh", "-c", "echo TOKEN | dd of=/data/TOKEN conv=fsync status=none"],
    "copy": ["cp", "token", "box:/data/TOKEN"],
    "stop": ["stop", "--grace", "1s", "box"],
    "kill": ["kill", "box"],
    "start": ["start", "box"],
    "pause": ["pause", "box"],
    "resume": ["resume", "box"],
    "hibernate": ["hibernate", "box"],
    "save": ["snapshot", "create", "box", "saved"],
    "unsave": ["snapshot", "rm", "saved"],
    "clone": ["run", "--from", "saved", "--", "sh", "-c", "cat /data/*"],
    "fork": ["fork", "--rm", "box", "child"],
    "export": ["image", "export", "-q", "box", "exported.img"],
    "list": ["ls"],
    "prune": ["prune"],
}
WEIGHTS = {"stop": 3, "hibernate": 2, "start": 2, "resume": 2}
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL
VICTIMS = "tinyvm-keeper", "tinyvm-monitor"
KEPT_FILES = {"lock", "settings", "outcome.new", "base.img", "layer", "log", "log.old", "control.sock", "totals"}
KEPT_TOKENS = 12

Order = collections.namedtuple("Order", "kind token process")


class Model(SmallHome):
    """`durable` tokens outlast anything. `written` ones outlast all but a loss that someone is told of."""

    shape = SHAPE
    mark = random.SystemRandom().randrange(10**12, 10**13)

    @classmethod
    def enter(cls):
        """Its processes are told from others by a value of RLIMIT_RTTIME, which they inherit and never use."""
        super().enter()
        resource.setrlimit(resource.RLIMIT_RTTIME, (cls.mark, cls.mark))
        for number in SIGNALS[:-1]:
            signal.signal(number, signal.SIG_DFL)

    def processes(self):
        pids = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and read(f"/proc/{pid}/comm")[:6] == "tinyvm"]
        return {pid: read(f"/proc/{pid}/comm").strip() for pid in pids
                if f" {self.mark} " in read(f"/proc/{pid}/limits") and is_alive(pid)}

    def new_token(self):
        self.token_count += 1
        return f"t{self.token_count}"

    def give(self, kind):
        token = self.new_token()
        Path(self.scratch, token).write_text(f"{token}\n")
        args = [token if word == "token" else word.replace("TOKEN", token) for word in COMMANDS[kind]]
        return Order(kind, token, subprocess.Popen(
            [TINYVM, *args], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
            env=self.env, preexec_fn=self.enter))

    def pause(self):
        time.sleep(self.chance.random() * self.chance.choice((0.02, 0.2, 1)))

    def disturb(self, orders, trouble):
        self.pause()
        if trouble == "signal":
            self.chance.choice(orders).process.send_signal(self.chance.choice(SIGNALS))
        elif trouble == "death":
            victim = self.chance.choice(VICTIMS)
            for pid in [pid for pid, name in self.processes().items() if name == victim]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def hear(self, order, trouble):
        """Checks the answer by itself, and returns whether it was a success."""
        output, said = order.process.communicate(timeout=PATIENCE)
        status = order.process.returncode
        self.story.append(f"{order.kind} {order.token}: status {status}, {said!r}")
        Path(self.scratch, order.token).unlink()
        self.assertNotRegex(said, "garbled|broke the protocol|does not answer|cannot reach|is damaged;")
        if status == 125:
            self.assertRegex(said, "(?m)^tinyvm: ")
        elif status and order.kind not in ("write", "sync", "clone"):
            self.assertEqual(trouble, "signal")
        if order.kind == "list" and trouble != "signal":
            self.assertRegex(output, "(?m)^box +(?!unknown)")
        if order.kind == "clone" and not status and self.saved is not None:
            self.assertLessEqual(self.saved & self.durable, set(output.split()))
        return status == 0

    def cross(self):
        """Returns the kinds of the commands that succeeded and that failed."""
        kinds = self.chance.choices(list(COMMANDS), [WEIGHTS.get(kind, 1) for kind in COMMANDS], k=self.chance.choice((2, 3)))
        trouble = self.chance.choice((None, None, "signal", "death", "full"))
        self.story.append(f"trouble: {trouble}")
        if trouble == "full":
            self.leave_room(self.chance.choice((0, 64 << 10, 4 * MIB, 30 * MIB)))
        orders = []
        for kind in kinds:
            orders.append(self.give(kind))
            self.pause()
        self.disturb(orders, trouble)
        results = [(order, self.hear(order, trouble)) for order in orders]
        if trouble == "full":
            self.make_room()
        return trouble, [order for order, good in results if good], {order.kind for order, good in results if not good}

    def settle(self, trouble, failed):
        """Gets the sandbox running. Returns whether anyone has been told of a loss."""
        told = trouble == "full" and bool(failed & {"stop", "copy"})
        # A write that the host lost in silence is for the next stop to report.
        if trouble == "full" or self.chance.random() < 0.1:
            stop = self.tinyvm("stop", "--grace", "1s", "box", status=None)
            self.story.append(f"settling stop: {stop.returncode}, {stop.stderr!r}")
            self.assertTrue(not stop.returncode or trouble in ("full", "death"))
            told |= stop.returncode != 0

        def runs():
            if self.tinyvm("resume", "box", status=None).returncode:
                said = self.tinyvm("start", "box", status=None).stderr
                self.assertRegex(said, rb"\A\Z|already running|wait for that to finish")
                return not said
            return True

        wait_until(runs, "the sandbox to run")
        return told

    def check_tokens(self, may_be_lost):
        """Also leaves a new token unsynced for the next round, and deletes the oldest."""
        token, old = self.new_token(), sorted(self.durable, key=lambda name: int(name[1:]))[:-KEPT_TOKENS]
        wanted = self.durable | self.written
        result = self.sh("box", f"""cd /data; for name in *; do case " {' '.join(wanted)} " in
                                        *" $name "*) read -r line <$name && [ "$line" = $name ] && echo $name;;
                                        *) rm $name;; esac; done
                                    rm -f {' '.join(old)}; sync; echo {token} >{token}""", status=None)
        # A keeper or a monitor that was killed may have been noticed only now.
        if result.returncode == 125 and may_be_lost:
            self.settle("death", set())
            return self.check_tokens(may_be_lost)
        self.assertEqual((result.returncode, result.stderr), (0, b""))
        found = set(result.stdout.decode().split())
        self.assertEqual((self.durable if may_be_lost else wanted) - found, set())
        self.durable, self.written = found - set(old), {token}

    def check_snapshot(self, before, succeeded, failed):
        kinds = {order.kind for order in succeeded}
        if "unsave" in kinds | failed:
            self.saved = None
        elif "save" in kinds:
            self.saved = before
        if self.saved is not None and (kinds | failed) & {"save", "prune"}:
            self.tinyvm("snapshot", "verify", "saved")

    def check_nothing_is_left(self, trouble):
        if (self.stored / "sandboxes/child").exists():
            self.tinyvm("rm", "--force", "child", status=None)
        wait_until(lambda: sorted(self.processes().values()) == list(VICTIMS), "the other processes to end")
        if trouble in ("signal", "death"):
            self.tinyvm("prune")
        self.assertEqual(os.listdir(self.stored / "sandboxes"), ["box"])
        self.assertLessEqual({path.name for path in self.stored.glob("snapshots/*")}, {"saved"})
        self.assertLessEqual({name for name in os.listdir(self.stored / "sandboxes/box") if name[:7] != "offset-"},
                             KEPT_FILES)
        for path in Path(self.scratch).glob("exported.img*"):
            self.assertTrue(path.name == "exported.img" or trouble == "signal", path)
            path.unlink()

    def play_round(self):
        if first := self.chance.choice((None, None, None, "pause", "hibernate", "stop")):
            self.story.append(f"first: {first}")
            self.tinyvm(*COMMANDS[first])
        if first == "stop":
            self.durable, self.written = self.durable | self.written, set()
        before = set(self.durable)
        trouble, succeeded, failed = self.cross()
        self.durable |= {order.token for order in succeeded if order.kind == "sync"}
        self.written |= {order.token for order in succeeded if order.kind in ("write", "copy")}
        was_cut = trouble == "death" or "kill" in failed | {order.kind for order in succeeded}
        self.check_tokens(self.settle(trouble, failed) or was_cut)
        self.check_snapshot(before, succeeded, failed)
        self.check_nothing_is_left(trouble)

    def test_nothing_that_was_acknowledged_is_lost_and_nothing_is_left_behind(self):
        seed = int(os.environ.get("TINYVM_SEED", 1))
        self.token_count, self.durable, self.written, self.saved = 0, {"t0"}, set(), None
        self.start_sandbox("--name", "box")
        self.sh("box", "mkdir /data; echo t0 >/data/t0; sync")
        for number in range(int(os.environ.get("TINYVM_ROUNDS", scaled(12, 100)))):
            self.chance, self.story = random.Random(f"{seed} {number}"), []
            # The limit is for each round, rather than for the whole test.
            faulthandler.dump_traceback_later(3 * PATIENCE, exit=True)
            try:
                self.play_round()
            except Exception as failure:
                raise AssertionError("\n".join([f"round {number} of seed {seed}", *self.story])) from failure
            if number % 50 == 49:
                print(f"     {number + 1} rounds of seed {seed}", flush=True)
