"""`tinyvm doctor`, on a host that works and on ones that do not."""

import json
import os
import shutil

from harness import BUILD, IMAGE, Case, with_mounts

TRIALS = {"boot", "restore"}
FULL_TRIALS = {"parallel", "clocks", "network", "port", "share", "allow_list"}


class Doctor(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.env["TMPDIR"] = f"{cls.scratch}/tmp"
        os.mkdir(cls.env["TMPDIR"])
        # With it, doctor has the patience that an emulated CPU needs.
        cls.env.update({name: os.environ[name] for name in ["TINYVM_LAB"] if name in os.environ})

    def checks(self, *options, **keywords):
        return json.loads(self.tinyvm("doctor", "--json", *options, **keywords).stdout)

    def broken_installation(self, path, data):
        """The environment for a copy of the build in which one file has these bytes."""
        prefix = f"{self.scratch}/{self._testMethodName}"
        for part in "libexec", "share":
            shutil.copytree(f"{BUILD}/{part}", f"{prefix}/{part}", copy_function=os.symlink)
        os.remove(f"{prefix}/{path}")
        os.chmod(self.make_file(f"{self._testMethodName}/{path}", data), 0o755)
        return {**self.env, "TINYVM_PREFIX": prefix}

    def test_a_good_host_passes_in_text_and_in_json(self):
        checks = self.checks()
        self.assertEqual({checks[name]["level"] for name in {"install", "kvm", "state", "seccomp"} | TRIALS}, {"ok"})
        rows = [line.split(None, 2) for line in self.tinyvm("doctor").stdout.decode().splitlines()]
        self.assertEqual(rows, [[check["level"], name, check["detail"]] for name, check in checks.items()])

    def test_full_tries_the_rest_and_leaves_nothing_behind(self):
        checks = self.checks("--full")
        self.assertEqual({checks[name]["level"] for name in TRIALS | FULL_TRIALS - {"parallel"}}, {"ok"})
        self.assertIn("passed data", checks["parallel"]["detail"])
        self.assertIn(os.uname().release, checks["system"]["detail"])
        self.assertEqual([files for _, _, files in os.walk(self.home) if files], [])
        self.assertEqual(os.listdir(self.env["TMPDIR"]), [])

    def test_a_host_on_which_no_guest_boots_fails_though_kvm_is_there(self):
        checks = self.checks("--full", status=125, env=self.broken_installation("share/tinyvm/initramfs.cpio", b"junk"))
        self.assertEqual((checks["kvm"]["level"], checks["boot"]["level"]), ("ok", "error"))
        self.assertIn("panicked", checks["boot"]["detail"])
        for name in FULL_TRIALS | {"restore"}:
            self.assertEqual(checks[name], {"level": "error", "detail": "not tried, because of an error above"})

    def test_a_helper_that_cannot_run_fails_its_own_trial_alone(self):
        env = self.broken_installation("libexec/tinyvm/tinyvm-fs", b"#!/bin/sh\necho no shares here >&2; exit 1\n")
        checks = self.checks("--full", status=125, env=env)
        self.assertEqual([name for name, check in checks.items() if check["level"] == "error"], ["share"])
        self.assertIn("no shares here", checks["share"]["detail"])

    def test_landlock_of_linux_5_15_is_said_to_cost_a_share_its_moves(self):
        checks = self.checks(status=125, env={**self.env, "TINYVM_HOME": "/dev/null"},
                             launcher=(f"{BUILD}/tests/host/first_landlock",))
        self.assertEqual(checks["landlock"]["level"], "warning")
        self.assertRegex(checks["landlock"]["detail"], "share .*EXDEV")

    def test_a_state_folder_that_cannot_be_written_is_named(self):
        options = {"launcher": with_mounts("mount -t tmpfs -o ro none user"),
                   "env": {**self.env, "TINYVM_HOME": f"{self.scratch}/user/state"}}
        self.assertRegex(self.tinyvm("doctor", status=125, **options).stdout, rb"error +state .*TINYVM_HOME")
        self.assert_refused(["run", IMAGE], "user/state", "TINYVM_HOME", **options)
