"""The shape of `tinyvm bench`'s reports, and how it ends. Nothing here depends on a time."""

import csv
import hashlib
import json
import os
import signal
from xml.etree import ElementTree

import tiny_kernels
from harness import IMAGE, KERNELS, PATIENCE, SMALL_MACHINE, TINYVM, Case, is_alive, wait_until

ONCE = ("bench", "--quiet", "--runs", "1", "--warmup", "0", "--timeout", f"{PATIENCE}s")


class Bench(Case):
    def write_kernel(self, code):
        with open(f"{self.scratch}/kernel", "wb") as file:
            file.write(tiny_kernels.kernel(code))
        return file.name

    def test_every_report_has_the_phases_the_kernel_and_the_label_as_text(self):
        label = '<a & "b">, é'
        table = self.tinyvm(*ONCE, *SMALL_MACHINE, "--label", label, "--json=j", "--csv=c", "--svg=s", IMAGE).stdout
        with open(f"{KERNELS}/default/vmlinux", "rb") as kernel:
            digest = hashlib.sha256(kernel.read()).hexdigest()
        with open(f"{self.scratch}/j", "rb") as as_json, open(f"{self.scratch}/c", encoding="utf-8") as as_csv:
            [series], [row] = json.load(as_json)["series"], csv.DictReader(as_csv)
        for report in series, row:
            self.assertEqual((report["label"], report["kernel_sha256"]), (label, digest))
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
