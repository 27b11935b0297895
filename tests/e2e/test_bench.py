"""The shape of `tinyvm bench`'s reports, and how it ends. Nothing here depends on a time."""

import csv
import hashlib
import json
import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import tiny_kernels
from harness import BUILD, IMAGE, KERNELS, PATIENCE, SMALL_MACHINE, TINYVM, Case, is_alive, wait_until

ONCE = ("bench", "--quiet", "--runs", "1", "--warmup", "0", "--timeout", f"{PATIENCE}s")


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class Bench(Case):
    def write_kernel(self, code):
        with open(f"{self.scratch}/kernel", "wb") as file:
            file.write(tiny_kernels.kernel(code))
        return file.name

    def test_every_report_has_the_phases_the_kernel_and_the_label_as_text(self):
        label = '<a & "b">, é'
        table = self.tinyvm(*ONCE, *SMALL_MACHINE, "--label", label, "--json=j", "--csv=c", "--svg=s", IMAGE).stdout
        digest = sha256(f"{KERNELS}/default/vmlinux")
        with open(f"{self.scratch}/j", "rb") as as_json, open(f"{self.scratch}/c", encoding="utf-8") as as_csv:
            [series], [row] = json.load(as_json)["series"], csv.DictReader(as_csv)
        for report in series, row:
            self.assertEqual((report["label"], report["kernel_sha256"]), (label, digest))
            self.assertIn(" quiet", report["cmdline"])
        for key, path in ("initrd", f"{BUILD}/share/tinyvm/initramfs.cpio"), ("image", IMAGE):
            self.assertEqual([series[f"{key}_sha256"], row[f"{key}_sha256"]], [sha256(path)] * 2)
        for key in "first_instruction_ns", "init_ns", "exit_ns", "last_process_gone_ns", "vm_exits":
            self.assertEqual(series["measures"][key]["samples"], [int(row[key])])
        self.assertIn(label, ElementTree.parse(f"{self.scratch}/s").getroot().itertext())
        self.assertIn(digest.encode(), table)

    def test_a_bare_kernel_is_timed_to_its_marker_and_another_program_to_its_first_instruction(self):
        kernel = self.write_kernel(tiny_kernels.BOOT_MARKER + tiny_kernels.IDLE)
        other = f"{TINYVM} boot --mem 64M --until-marker --kernel {kernel}"
        result = self.tinyvm(*ONCE, "--boot", "--mem", "64M", "--kernel", kernel, "--concurrency", "1,2",
                             "--command", other, "--json")
        one, other, two, _ = json.loads(result.stdout)["series"]
        self.assertEqual((one["concurrency"], two["concurrency"]), (1, 2))
        self.assertIn("boot_marker_ns", two["measures"])
        self.assertIn("first_instruction_ns", other["measures"])

    def test_each_vm_has_a_sample_and_any_program_can_be_timed_to_a_text(self):
        kernel = self.write_kernel(tiny_kernels.say(b"up") + tiny_kernels.IDLE)
        result = self.tinyvm(*ONCE, "--mem", "64M", "--kernel", kernel, "--until-console", "up", "--count", "3",
                             "--concurrency", "2", "--command", "sh -c 'printf u; sleep 0.1; printf p; sleep 1d'",
                             "--json", "--vm-csv=vms", "--cdf=cdf")
        with open(f"{self.scratch}/vms") as table:
            rows = list(csv.DictReader(table))
        samples = []
        for series in json.loads(result.stdout)["series"]:
            starts, exits = (series["vms"][key]["samples"] for key in ("start_ns", "exit_ns"))
            self.assertGreaterEqual(starts[2], min(starts[0] + exits[0], starts[1] + exits[1]))
            samples += series["vms"]["boot_marker_ns"]["samples"]
        self.assertEqual([int(row["boot_marker_ns"]) for row in rows], samples)
        paths = ElementTree.parse(f"{self.scratch}/cdf").findall("{*}path")
        self.assertEqual([path.get("d").count("V") for path in paths[:2]], [3, 3])
        self.assert_refused([*ONCE, "--until-console", "up", "--command", "echo down"], "without printing 'up'")

    def test_at_a_rate_each_start_is_due_on_time_and_waits_for_no_exit(self):
        waits_for_all = "sh -c 'mktemp -p . due.XXXXXX; until [ `ls due.* | wc -l` = 3 ]; do sleep 0.1; done'"
        [series] = json.loads(self.tinyvm(*ONCE, "--runs", "3", "--rate", "20", "--command", waits_for_all,
                                          "--json").stdout)["series"]
        self.assertEqual(series["vms"]["start_ns"]["samples"], [0, 50_000_000, 100_000_000])

    def test_a_snapshot_is_timed_without_an_image(self):
        name = self.start_sandbox("--kernel", "min")
        self.tinyvm("snapshot", "create", name, "saved")
        self.tinyvm("kill", name)
        [series] = json.loads(self.tinyvm(*ONCE, "--from", "saved", "--no-phases", "--no-image-hash", "--json").stdout)["series"]
        self.assertEqual((series["memory_bytes"], series["kernel"]), (128 << 20, None))
        self.assertIn(" quiet", series["cmdline"])

    def test_an_initcall_that_a_change_removes_is_reported_and_drawn(self):
        table = self.tinyvm(*ONCE, *SMALL_MACHINE, "--initcalls", "--cmdline=", "--cmdline",
                            "initcall_blacklist=inet6_init", "--no-image-hash", "--json=j", "--svg=s", IMAGE).stdout
        before, after = json.loads(Path(self.scratch, "j").read_text())["series"]
        self.assertEqual(["inet6_init" in series["initcalls_us"] for series in (before, after)], [True, False])
        self.assertRegex(table, rb"inet6_init +\d+ +0 +-\d+")
        self.assertIn("inet6_init", ElementTree.parse(f"{self.scratch}/s").getroot().itertext())

    def test_a_kernel_that_writes_no_marker_is_refused(self):
        kernel = self.write_kernel(tiny_kernels.HALT)
        self.assert_refused([*ONCE, "--boot", "--mem", "64M", "--kernel", kernel], "boot marker")

    def test_a_run_that_fails_gives_its_cause_and_no_figure(self):
        self.assert_refused([*ONCE, "missing.img"], "missing.img")
        self.assert_refused([*ONCE, "--svg=nowhere/s"], "nowhere/s")
        result = self.tinyvm(*ONCE, "--keep-going", "--json", "--command", "true", "--command", "false")
        good, bad = json.loads(result.stdout)["series"]
        self.assertIn("exit_ns", good["measures"])
        self.assertEqual((bad["measures"], bad["error"]), ({}, "it exited with status 1"))

    def test_a_preparation_comes_before_every_run_and_its_failure_is_named(self):
        self.tinyvm(*ONCE, "--warmup", "1", "--prepare", "mkdir fresh", "--command", "rmdir fresh")
        self.assert_refused([*ONCE, "--prepare", "false", "--command", "true"], "--prepare: it exited with status 1")
        self.assert_refused([*ONCE, "--prepare", " "], "--prepare is empty")

    def test_an_interrupt_ends_all_that_the_run_started(self):
        pid_file = f"{self.scratch}/pid"
        bench = self.spawn(*ONCE, "--command", "sh -c 'sleep 1d & echo $! >new; mv new pid'")
        wait_until(lambda: os.path.exists(pid_file), "the run to start")
        bench.send_signal(signal.SIGTERM)
        self.assertEqual(bench.wait(PATIENCE), 128 + signal.SIGTERM)
        with open(pid_file) as pid:
            self.assertFalse(is_alive(int(pid.read())))


class Compare(Case):
    def report(self, name, clock="real time", **series):
        """A real report, with these samples."""
        real = json.loads(self.tinyvm(*ONCE, "--command", "true", "--json").stdout)
        real["series"] = [{**real["series"][0], "label": label, "measures": {"exit_ns": {"samples": samples}}}
                          for label, samples in series.items()]
        return self.make_file(name, json.dumps({**real, "clock": clock}).encode())

    def test_only_a_whole_interval_above_the_limit_is_a_regression(self):
        steady = [100, 101, 102, 103, 104]
        old = self.report("old", a=steady, b=steady)
        new = self.report("new", b=[50, 90, 130, 170, 210], a=[time * 1.2 for time in steady])
        a, b = json.loads(self.tinyvm("bench", "compare", old, new, "--json").stdout)["series"]
        self.assertAlmostEqual(a["ratio"], 1.2)
        self.assertEqual((a["verdict"], b["verdict"]), ("higher", "no clear change"))
        self.assertLess(b["ci95_low"], 1)
        self.tinyvm("bench", "compare", "--fail-above", "25%", old, new)
        self.assertEqual(self.tinyvm("bench", "compare", "--fail-above=5", old, new, status=1).stdout.count(b"a regression"), 1)
        self.assertIn(b"missing", self.tinyvm("bench", "compare", "--fail-above=5", old, self.report("new", a=steady),
                                              status=1).stdout)

    def test_what_cannot_be_compared_is_refused(self):
        old = self.report("old", a=[1, 2, 3], b=[1])
        for words, cause in (([old], "two reports"), ([old, "nowhere"], "nowhere"), ([old, old, "--fast"], "--fast"),
                             ([old, self.make_file("text", b"a,b")], "not JSON"),
                             ([old, self.make_file("other", b"{}")], "no report"),
                             ([old, self.report("lab", "lab clock", a=[1])], "one clock"),
                             ([old, self.report("c", c=[1])], "in common"),
                             ([old, old, "--measure", "speed"], "no speed"),
                             ([old, old, "--fail-above", "5"], "too few runs"),
                             ([old, old, "--fail-above", "5,5"], "percentage")):
            self.assert_refused(["bench", "compare", *words], cause)
