"""Snapshots that are damaged, unsuitable, or cut short while they are made."""

import contextlib
import glob
import os
import shutil
import signal
import struct
import subprocess

from harness import IMAGE, SMALL, TINYVM, Case, wait_until, with_mounts
from saved_files import (CPUS, DEVICE, MACHINE, change_manifest, cpuid_at, patched, read, replace_state, section_at,
                         stored_bytes, write)
from tiny_kernels import IS_ARM64


class Damage(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        name = cls.start_sandbox()
        cls.tinyvm("snapshot", "create", name, "good")
        cls.tinyvm("kill", name)
        cls.good, cls.bad = f"{cls.home}/snapshots/good", f"{cls.home}/snapshots/bad"
        cls.state = read(f"{cls.good}/state")

    def copy(self, *own):
        """Makes the snapshot "bad", whose small files and those named may be changed."""
        shutil.rmtree(self.bad, ignore_errors=True)
        shutil.copytree(self.good, self.bad, copy_function=os.link)
        for name in "manifest", "state", *own:
            os.remove(f"{self.bad}/{name}")
            subprocess.run(["cp", "--sparse=always", f"{self.good}/{name}", self.bad], check=True)

    def assert_never_runs(self, *phrases):
        self.assert_refused(["run", "--name", "never", "--from", "bad", "--timeline", "--", "true"], "bad", *phrases)
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def assert_state_refused(self, state, *phrases):
        self.copy()
        replace_state(self.bad, state)
        self.assert_never_runs(*phrases)

    def test_a_copy_is_as_good_as_the_snapshot(self):
        self.copy("memory", "frozen")
        replace_state(self.bad, self.state)
        self.tinyvm("snapshot", "verify", "good", "bad")
        self.tinyvm("run", "--from", "bad", "--", "true")

    def test_a_truncated_or_missing_file_is_named(self):
        for name in "state", "memory", "frozen":
            self.copy(name)
            os.truncate(f"{self.bad}/{name}", os.path.getsize(f"{self.bad}/{name}") - 1)
            self.assert_never_runs(f"'{name}' is truncated")
            os.remove(f"{self.bad}/{name}")
            self.assert_refused(["snapshot", "verify", "bad"], f"'{name}' is missing")

    def test_a_changed_bit_is_found(self):
        self.copy()
        write(f"{self.bad}/state", patched(self.state, 2000, bytes([self.state[2000] ^ 1])))
        self.assert_never_runs("'state' is damaged")
        self.copy()
        write(f"{self.bad}/manifest", read(f"{self.bad}/manifest").replace(b"128M", b"129M"))
        self.assert_never_runs("'manifest' is damaged")
        self.assertRegex(self.tinyvm("snapshot", "ls").stdout, rb"\nbad .*unreadable.*\ngood ")
        self.tinyvm("snapshot", "rm", "bad")

    def test_verify_reads_the_memory_and_the_disk(self):
        for name in "memory", "frozen":
            self.copy(name)
            with open(f"{self.bad}/{name}", "r+b") as file:
                file.seek(os.path.getsize(file.name) // 2)
                byte = file.read(1)[0]
                file.seek(-1, os.SEEK_CUR)
                file.write(bytes([byte ^ 1]))
            self.assert_refused(["snapshot", "verify", "bad"], f"'{name}' is damaged")

    def test_a_newer_format_is_named(self):
        self.copy()
        change_manifest(self.bad, format=2)
        self.assert_never_runs("format version 2", "newer tinyvm")
        self.assert_state_refused(patched(self.state, 8, struct.pack("<I", 2)), "format version 2", "newer tinyvm")

    def test_state_that_was_saved_wrong_is_refused(self):
        for end in 5, section_at(self.state, DEVICE) + 1, section_at(self.state, CPUS) + 100:
            self.assert_state_refused(self.state[:end], "damaged")
        self.assert_state_refused(self.state + b"\0", "damaged")

    def test_an_unsuitable_cpu_is_named(self):
        self.assert_state_refused(patched(self.state, section_at(self.state, MACHINE), b"s390x"), "saved on s390x")
        if IS_ARM64:
            model = section_at(self.state, CPUS)
            self.assert_state_refused(patched(self.state, model, bytes(8)), "CPU model 0 ")
            self.assert_state_refused(patched(self.state, model + 16, b"\xff\xff"), "refuses", "register")
            return
        self.assert_state_refused(patched(self.state, cpuid_at(self.state, 0) + 4, b"Else"), "CPU by Else")
        # That bit is reserved, so no host has it.
        features = cpuid_at(self.state, 1) + 8
        self.assert_state_refused(patched(self.state, features + 2, bytes([self.state[features + 2] | 1])),
                                  "lacks a feature", "CPUID 0x1.0 ECX bit 16")
        self.assert_state_refused(patched(self.state, section_at(self.state, CPUS), bytes(4)), "TSC of 0 kHz")

    def test_another_clock_rate_is_scaled_or_named(self):
        at = section_at(self.state, CPUS) + (8 if IS_ARM64 else 0)
        self.copy()
        replace_state(self.bad, patched(self.state, at, struct.pack("<I", struct.unpack_from("<I", self.state, at)[0] * 9 // 10)))
        result = self.tinyvm("run", "--from", "bad", "--", "echo", "scaled", status=None)
        self.assertRegex(result.stdout + result.stderr, rb"^scaled\n|cannot scale|counter")

    if not IS_ARM64:
        def test_a_tsc_of_under_a_second_comes_back_as_it_was(self):
            """Linux before 6.7 would rather keep its own count, from the machine's creation."""
            at = section_at(self.state, CPUS)
            khz, _, clock_ns = struct.unpack_from("<IQQ", self.state, at)
            self.copy()
            replace_state(self.bad, patched(self.state, at + 4, struct.pack("<Q", khz * 990)))
            name = self.tinyvm("run", "-d", "--from", "bad").stdout.decode().strip()
            self.tinyvm("snapshot", "create", name, "later")
            self.tinyvm("kill", name)
            later = read(f"{self.home}/snapshots/later/state")
            self.tinyvm("snapshot", "rm", "later")
            _, tsc, later_ns = struct.unpack_from("<IQQ", later, section_at(later, CPUS))
            self.assertAlmostEqual(tsc / khz - 990, (later_ns - clock_ns) / 1e6, delta=490)


class Interrupted(Case):
    def test_a_full_disk_spares_the_sandbox_and_the_earlier_snapshot(self):
        home = f"{self.scratch}/small"
        os.mkdir(home)
        script = f"""
            tinyvm() {{ {TINYVM} "$@"; }}
            tinyvm run -d --name full {" ".join(SMALL)} {IMAGE}
            trap 'tinyvm rm -f full' EXIT
            tinyvm exec full -- sh -c 'echo earlier >/dev/shm/note'
            tinyvm snapshot create full kept
            tinyvm exec full -- sh -c 'echo later >/dev/shm/note'
            head -c 3000000 /dev/zero >{home}/room
            cat /dev/zero >{home}/filler 2>/dev/null || rm {home}/room
            tinyvm snapshot create full kept || echo $?
            tinyvm hibernate full || echo $?
            tinyvm exec full -- cat /dev/shm/note
            tinyvm snapshot verify kept
            tinyvm run --from kept -- cat /dev/shm/note
            ls -A {home}/snapshots"""
        result = subprocess.run([*with_mounts(f"mount -t tmpfs -o size=100m none {home}"), "sh", "-ec", script],
                                env={**self.env, "TINYVM_HOME": home}, stdin=subprocess.DEVNULL, capture_output=True)
        self.assertEqual(result.stdout, b"full\n125\n125\nlater\nearlier\nkept\n", result.stderr)
        self.assertRegex(result.stderr, rb"\A(tinyvm: sandbox 'full': .*No space left on device\n){2}\Z")

    def kill_during_save(self, victim):
        """False if the save was over first."""
        name = self.tinyvm("run", "-d", "--from", "kept").stdout.decode().strip()
        pids = self.inspect(name)["pids"]
        # The monitor is let go only for moments.
        os.kill(pids["monitor"], signal.SIGSTOP)
        client = self.spawn("snapshot", "create", name, "kept")
        (memory,) = wait_until(lambda: glob.glob(f"{self.home}/snapshots/.*/memory"), "the save")
        # It is the client that puts a finished snapshot in its place.
        client.send_signal(signal.SIGSTOP)
        while stored_bytes(memory) < 65536:
            os.kill(pids["monitor"], signal.SIGCONT)
            os.sched_yield()
            os.kill(pids["monitor"], signal.SIGSTOP)
        os.kill(pids.get(victim, client.pid), signal.SIGKILL)
        client.send_signal(signal.SIGCONT)
        self.assertIn(client.wait(), (0, -9 if victim == "client" else 125))
        with contextlib.suppress(ProcessLookupError):
            os.kill(pids["monitor"], signal.SIGCONT)
        if victim == "client":
            self.sh(name, "true")
            self.tinyvm("kill", name)
        wait_until(lambda: self.tinyvm("prune") and os.listdir(f"{self.home}/snapshots") == ["kept"], "the debris")
        return client.returncode != 0

    def test_a_kill_during_a_save_spares_the_earlier_snapshot(self):
        name = self.start_sandbox()
        self.tinyvm("snapshot", "create", name, "kept")
        self.tinyvm("kill", name)
        for victim in "client", "monitor", "keeper":
            earlier = None
            while not earlier:
                manifest = read(f"{self.home}/snapshots/kept/manifest")
                earlier = self.kill_during_save(victim) and manifest
            self.assertEqual(read(f"{self.home}/snapshots/kept/manifest"), earlier)
        self.tinyvm("snapshot", "verify", "kept")


class Disks(Case):
    def test_a_writable_disk_cannot_be_saved(self):
        name = self.start_sandbox("--name", "writer", "--disk", self.make_file("written.img", size=2**20))
        for args in ("snapshot", "create", name, "never"), ("fork", name, "never"), ("hibernate", name):
            self.assert_refused(args, "written.img is writable", ":ro")
        self.assertEqual(os.listdir(f"{self.home}/snapshots"), [])
        self.sh(name, "true")

    def test_a_read_only_disk_must_not_have_changed(self):
        name = self.start_sandbox("--disk", self.make_file("data.img", b"old", 2**20) + ":ro")
        self.tinyvm("snapshot", "create", name, "reader")
        self.tinyvm("kill", name)
        self.assertEqual(self.tinyvm("run", "--from", "reader", "--", "head", "-c3", "/dev/vdb").stdout, b"old")
        self.make_file("data.img", b"new", 2**20)
        self.assert_refused(["run", "--from", "reader", "--", "true"], "data.img:ro has changed")
        self.tinyvm("snapshot", "rm", "reader")
