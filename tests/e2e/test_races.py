"""The monitor's threads and the library's callers, at work under ThreadSanitizer."""

import errno
import subprocess
from pathlib import Path

import variants
from harness import BUILD, IMAGE, PATIENCE, Case, scaled

RACED = variants.VARIANTS / "raced"
TRAFFIC = """
    for job in 1 2; do
        dd if=/dev/zero of=/file$job bs=4k count=10 oflag=direct conv=fsync 2>/dev/null &
    done
    seq 200 >/dev/ttyS0 &
    arping -c 1 -I eth0 10.0.2.2 >/dev/null &
    seq 2000 >/work/file &
    cat; wait"""


class Races(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        variants.install(cls, {"tinyvm-monitor": cls.watched("tinyvm-monitor")})

    @classmethod
    def watched(cls, program, symbolize=1):
        """Helpers get no environment, and the sanitizer cannot run under every address layout."""
        script = Path(cls.scratch, program)
        script.write_text(f'#!/bin/sh\nTSAN_OPTIONS=symbolize={symbolize}:log_path={cls.scratch}/race '
                          f'exec /usr/bin/setarch -R {RACED / program} "$@"\n')
        script.chmod(0o755)
        return script

    def take_reports(self):
        text = ""
        for report in Path(self.scratch).glob("race.*"):
            text += report.read_text()
            report.unlink()
        return text

    def tearDown(self):
        self.remove_sandboxes()
        if reports := self.take_reports():
            self.fail(reports)

    def work_the_monitor(self, launcher):
        name = self.start_sandbox("--cpus", "2", "--share", "user:/work", launcher=launcher)
        traffic = self.spawn("exec", name, "--", "sh", "-c", f"echo up; {TRAFFIC}")
        traffic.stdout.readline()
        for _ in range(scaled(2, 50)):
            self.tinyvm("pause", name)
            self.tinyvm("resume", name)
        data = bytes(range(256)) * scaled(1 << 8, 1 << 16)
        self.assertEqual((traffic.communicate(data, timeout=PATIENCE), traffic.returncode), ((data, b""), 0))
        if scaled(False, True):
            self.tinyvm("snapshot", "create", name, "saved")
            self.tinyvm("run", "--from", "saved", "--", "sync", launcher=launcher)
        self.assertIn(b"rebooted", self.sh(name, "reboot -f", status=125).stderr)

    def test_a_race_would_be_seen(self):
        subprocess.run([self.watched("racy", symbolize=0)], timeout=PATIENCE)
        self.assertIn("data race", self.take_reports())

    def test_the_monitor_has_none(self):
        disk_on_a_thread = (f"{BUILD}/tests/host/failing_call", "io_uring_setup", str(errno.EPERM))
        for launcher in scaled([disk_on_a_thread], [disk_on_a_thread, ()]):
            self.work_the_monitor(launcher)

    def test_the_library_has_none_between_threads_that_share_handles(self):
        env = {**self.env, "TINYVM_PREFIX": BUILD}
        subprocess.run([self.watched("embed_crowd"), str(scaled(1, 2)), "6", "image", IMAGE, "mem", "128M",
                        "kernel", "min", "boot-timeout", f"{PATIENCE}s"], env=env, timeout=PATIENCE, check=True)
