"""What each confined process can still do, tried from inside it by tests/variants/probe.c."""

import ctypes
import errno
import json
import os
import shutil
from pathlib import Path

import variants
from harness import BUILD, IMAGE, PATIENCE, SMALL, Case, wait_until

# A frame for the gateway starts tinyvm-net, which answers it by itself.
FIRST_FRAME = "arping -c 1 -I eth0 10.0.2.2 || true"
LANDLOCK_CREATE_RULESET, LANDLOCK_CREATE_RULESET_VERSION = 444, 1
MAY_CONNECT = {"connect_tcp", "make_udp_socket"}


class Probed(Case):
    # Cold, since the monitor that makes a template would report too.
    shape = SMALL

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = variants.install(cls, {path.name: path for path in (variants.VARIANTS / "probed").iterdir()})
        for name in "share", "readonly":
            (cls.folder / name).mkdir()
            (cls.folder / name / "file").touch()
        (cls.folder / "canary").touch()
        shutil.copy("/bin/true", cls.folder / "share")

    @classmethod
    def boot(cls, process_count, *options, **keywords):
        cls.name = cls.start_sandbox(*options, **keywords)
        cls.sh(cls.name, FIRST_FRAME)
        wait_until(lambda: len(list(cls.folder.glob("*.report"))) == process_count, "every process to report")

    def assert_can_only(self, process, allowed):
        """Returns how each attempt ended."""
        report = next(self.folder.glob(f"{process}.*.report"))
        lines = [line.split() for line in report.read_text().splitlines()]
        self.assertEqual({free for _, free, _ in lines}, {"done"}, lines)
        results = {attempt: confined for attempt, _, confined in lines}
        self.assertEqual({attempt for attempt, result in results.items() if result == "done"}, allowed)
        for attempt, result in results.items():
            self.assertRegex(result, r"\A(done|failed|stopped:\w+)\Z", attempt)
        self.assertEqual(results["start_program"], "stopped:execve")
        return results


class WithSharesAndAnAllowList(Probed):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pipe, theirs = os.pipe()
        cls.addClassCleanup(os.close, cls.pipe)
        cls.boot(4, "--share", f"{cls.folder}/share:/a", "--share", f"{cls.folder}/readonly:/b:ro",
                 "--allow", "api.test", pass_fds=[theirs])
        os.close(theirs)

    def test_the_monitor_can_do_nothing(self):
        self.assertEqual(self.assert_can_only("tinyvm-monitor", set())["connect_tcp"], "stopped:socket")

    def test_the_network_process_can_do_nothing(self):
        self.assert_can_only("tinyvm-net", set())

    def test_the_file_server_opens_only_what_was_shared(self):
        # Landlock has no rule for modes. docs/security.md says so.
        self.assert_can_only("tinyvm-fs", {"write_in_share", "chmod_outside"})

    def test_the_broker_can_only_connect(self):
        self.assert_can_only("tinyvm-broker", MAY_CONNECT)

    def test_no_process_holds_a_descriptor_of_the_callers(self):
        os.set_blocking(self.pipe, False)
        self.assertEqual(os.read(self.pipe, 1), b"")

    def test_each_has_no_privileges_and_a_limit_on_descriptors(self):
        pids = self.inspect(self.name)["pids"]
        for process in "monitor", "net", "fs", "broker":
            status = Path(f"/proc/{pids[process]}/status")
            wait_until(lambda: "NoNewPrivs:\t1" in status.read_text() and "Seccomp:\t2" in status.read_text(),
                       f"{process} to be confined")
            self.assertIn("CapPrm:\t0000000000000000", status.read_text())
            limits = Path(f"/proc/{pids[process]}/limits").read_text()
            self.assertRegex(limits, r"Max core file size +0 +0 ")
            self.assertRegex(limits, r"Max open files +(\d{1,5}) +\1 ")

    def test_inspect_names_the_layers(self):
        version = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, LANDLOCK_CREATE_RULESET_VERSION)
        self.assertEqual(self.inspect(self.name)["confinement"], {
            "seccomp": True, "landlock_files": version >= 1, "landlock_tcp": version >= 4, "landlock_scopes": version >= 6})

    def test_flooded_devices_do_not_starve_the_control_channel(self):
        floods = ("yes >/dev/ttyS0", "dd if=/dev/zero of=/flood bs=4k count=50 oflag=direct conv=fsync",
                  "dd if=/dev/vda of=/dev/null bs=512 iflag=direct", "ls -lR /a", "arping -c 1 -I eth0 10.0.2.2")
        script = "".join(f"while :; do {flood}; done >/dev/null 2>&1 & " for flood in floods)
        flooder = self.spawn("exec", self.name, "--", "sh", "-c", f"trap 'kill 0' TERM; {script} echo up; wait")
        self.assertEqual(flooder.stdout.readline(), b"up\n")
        self.assertEqual(self.sh(self.name, "until [ -s /flood ]; do sleep 0.1; done; echo heard").stdout, b"heard\n")
        self.assertIsNone(flooder.poll())
        flooder.terminate()
        flooder.wait(PATIENCE)


class WithThePublicNetwork(Probed):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.boot(3)

    def test_the_network_process_can_only_connect(self):
        self.assert_can_only("tinyvm-net", MAY_CONNECT)

    def test_its_reader_of_resolv_conf_can_only_read(self):
        self.assert_can_only("tinyvm-net (resolv.conf reader)", {"read_outside"})

    def test_a_monitor_can_do_nothing_while_it_reads_a_snapshot_and_then_narrows_its_filter(self):
        def filter_count(name):
            status = Path(f"/proc/{self.inspect(name)['pids']['monitor']}/status").read_text()
            return int(status.partition("Seccomp_filters:")[2].split()[0])

        next(self.folder.glob("tinyvm-monitor.*.report")).unlink()
        self.tinyvm("snapshot", "create", self.name, "saved")
        clone = self.tinyvm("run", "-d", "--from", "saved").stdout.decode().strip()
        self.assert_can_only("tinyvm-monitor", set())
        self.assertEqual(filter_count(clone), filter_count(self.name) + 1)


class Violation(Probed):
    def test_a_forbidden_call_ends_the_sandbox_and_is_named(self):
        (self.folder / "tinyvm-monitor.violates").touch()
        self.assert_refused(("run", *SMALL, IMAGE, "--", "true"),
                            "tinyvm-monitor: stopped at a forbidden system call: socket")


class MissingLayers(Case):
    def without(self, call):
        return {"launcher": (f"{BUILD}/tests/host/failing_call", call, str(errno.ENOSYS))}

    def levels(self, **options):
        checks = json.loads(self.tinyvm("doctor", "--json", status=None, **options).stdout)
        return checks["seccomp"]["level"], checks["landlock"]["level"]

    def test_a_host_without_landlock_is_warned_and_works(self):
        options = self.without("landlock_create_ruleset")
        self.assertEqual((self.levels(), self.levels(**options)), (("ok", "ok"), ("ok", "warning")))
        result = self.tinyvm("run", "-d", *SMALL, "--name", "box", "--share", "user:/work", IMAGE, **options)
        self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]*no Landlock[^\n]*\n\Z")
        self.assertEqual([layer for layer, is_on in self.inspect("box")["confinement"].items() if is_on], ["seccomp"])
        self.sh("box", "touch /work/file")

    def test_a_host_without_seccomp_runs_no_guest(self):
        self.assertEqual(self.levels(**self.without("seccomp")), ("error", "ok"))
        self.assert_refused(("run", "--kernel", "min", IMAGE, "--", "true"), "seccomp", **self.without("seccomp"))
