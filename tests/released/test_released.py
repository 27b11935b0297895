"""What the last release's own programs make, today's open: real guests, with that release's init."""

import subprocess
from pathlib import Path

from harness import BUILD, IMAGE, PATIENCE, SMALL_MACHINE, Case

RELEASED = f"{BUILD}/tests/host/released"
NOTES = "echo memory >/dev/shm/note; echo disk >/note"


class Released(Case):
    def released(self, *args):
        result = subprocess.run([f"{RELEASED}/bin/tinyvm", *args], env=self.env, cwd=self.scratch, timeout=PATIENCE,
                                stdin=subprocess.DEVNULL, capture_output=True)
        self.assertEqual(result.returncode, 0, result.stderr)

    def start_released(self, name, *options):
        """A sandbox with notes in its memory and on its disk, whose main command waits for /dev/shm/end."""
        self.addCleanup(self.remove_sandboxes)
        self.released("run", "-d", "--name", name, *SMALL_MACHINE, *options, IMAGE, "--", "sh", "-c",
                      "echo early; until [ -e /dev/shm/end ]; do sleep 0.2; done; echo late; exit 7")
        self.released("exec", name, "--", "sh", "-c", NOTES)

    def assert_works(self, name):
        self.assertEqual(self.sh(name, "cat /dev/shm/note /note").stdout, b"memory\ndisk\n")
        self.tinyvm("cp", self.make_file("sent", b"both ways"), f"{name}:/copy")
        self.tinyvm("cp", f"{name}:/copy", back := f"{self.scratch}/{name}.back")
        self.assertEqual(Path(back).read_bytes(), b"both ways")

    def test_its_snapshot_restores_and_can_be_saved_again(self):
        self.start_released("parent", "--cpus", "2")
        self.released("snapshot", "create", "parent", "old")
        self.released("rm", "--force", "parent")
        self.tinyvm("snapshot", "verify", "old")
        self.tinyvm("run", "-d", "--name", "clone", "--from", "old")
        self.assert_works("clone")
        self.assert_refused(["ps", "clone"], "older")
        self.assert_refused(["exec", "--pid1", "clone", "--", "true"], "older")
        self.assert_works("clone")
        self.tinyvm("fork", "clone", "grandchild")
        self.assert_works("grandchild")

    def test_its_hibernated_sandbox_goes_on_with_its_command_share_rules_and_log(self):
        Path(self.scratch, "shared").mkdir()
        self.start_released("bear", "--share", "shared:/shared", "--allow", "listed.test")
        self.released("exec", "bear", "--", "sh", "-c", "echo before >/shared/file")
        self.released("hibernate", "bear")
        self.tinyvm("resume", "bear")
        self.assert_works("bear")
        self.assertIn(b"198.18.", self.sh("bear", "until nslookup -type=a listed.test; do :; done").stdout)
        self.sh("bear", "echo after >>/shared/file; touch /dev/shm/end")
        self.assertEqual(Path(self.scratch, "shared/file").read_text(), "before\nafter\n")
        self.tinyvm("wait", "bear", status=7)
        self.assertEqual(self.tinyvm("logs", "--raw", "bear", "1").stdout, b"early\nlate\n")

    def test_its_running_keeper_takes_todays_orders_and_its_disk_boots_again(self):
        self.start_released("old")
        self.assert_works("old")
        self.assert_refused(["allow", "old", "example.test"], "no allow-list")
        self.assert_refused(["ps", "old"], "older")
        for order in "pause", "resume", "stop":
            self.tinyvm(order, "old")
        self.assertEqual(self.tinyvm("cp", "old:/note", "/dev/stdout").stdout, b"disk\n")
        self.tinyvm("start", "old")
        self.assertEqual(self.sh("old", "cat /note").stdout, b"disk\n")

    def test_its_image_runs_and_its_program_runs_with_todays_library(self):
        subprocess.run(["debugfs", "-R", "rdump /bin .", IMAGE], cwd=self.folder("tree"), capture_output=True)
        self.released("image", "import", "--disk-size", "64M", "tree", "imported")
        self.assertEqual(self.run_guest("echo runs", image="imported").stdout, b"runs\n")
        output = subprocess.check_output([f"{RELEASED}/examples/smallest", "echo", "embedded"], timeout=PATIENCE,
                                         env={**self.env, "LD_LIBRARY_PATH": f"{BUILD}/lib"}, stdin=subprocess.DEVNULL)
        self.assertEqual(output, b"embedded\n")

    def folder(self, name):
        (path := Path(self.scratch, name)).mkdir()
        return path
