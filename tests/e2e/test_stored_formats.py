"""State directories that earlier releases wrote must open for ever. Add fixtures; change none.

Each was made on x86-64 from an empty ext4 image: `run -d --name first --mem 64M --net none -e KEPT=yes`,
`cp` of /one, `exec absent`, `snapshot create first saved`, `run -d --name second --from saved`, `cp` of
/two, and `stop` of both. The snapshot's memory, which held Linux, was then made zeros.
"""

import glob
import os
import subprocess

from harness import PATIENCE, Case
from saved_files import read

FIXTURES = sorted(glob.glob(f"{os.path.dirname(os.path.abspath(__file__))}/fixtures/home-*.tar.xz"))


class Fixtures(Case):
    def homes(self):
        self.assertTrue(FIXTURES)
        for fixture in FIXTURES:
            self.remove_sandboxes()
            os.makedirs(self.home, exist_ok=True)
            subprocess.run(["tar", "-xf", fixture, "-C", self.home, "--no-same-owner"], check=True)
            yield

    def test_a_sandbox_and_a_clone_start_with_their_files_settings_and_log(self):
        for _ in self.homes():
            self.assertRegex(self.tinyvm("logs", "first").stdout, rb"\[1\] \$ absent\n(.*\n)*.*exit 127")
            for name, files in ("first", ["one"]), ("second", ["one", "two"]):
                facts = self.inspect(name)
                self.assertEqual((facts["state"], facts["reason"], facts["settings"]["env"]),
                                 ("stopped", "stopped", ["KEPT=yes"]))
                self.tinyvm("start", "--boot-timeout", f"{PATIENCE}s", name)
                for file in files:
                    self.tinyvm("cp", f"{name}:/{file}", f"{name}-{file}")
                    self.assertEqual(read(f"{self.scratch}/{name}-{file}"), f"{file}\n".encode())

    def test_a_snapshot_is_read_to_its_last_byte(self):
        for _ in self.homes():
            self.tinyvm("snapshot", "verify", "saved")
            # With no memory the guest dies at once, but only a state that was accepted gets so far.
            result = self.tinyvm("run", "--from", "saved", "--", "true", status=125)
            self.assertRegex(result.stderr, rb"triple fault|restore it on one like the first|saved on x86_64")
