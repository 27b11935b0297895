"""--timeline and --initcalls report every phase, in order. How long one takes is not for tests."""

import json
import re

from harness import SMALL_MACHINE, Case

PHASES = ["process_start", "vm_created", "kernel_loaded", "first_instruction", "init", "root_mounted",
          "agent_ready", "command_started", "status_returned", "last_process_gone"]


class Timeline(Case):
    shape = SMALL_MACHINE

    def test_the_json_has_each_phase_in_order_with_counters_and_initcalls(self):
        result = self.run_guest("echo out; exit 3", "--timeline=times.json", "--initcalls", status=3)
        self.assertEqual((result.stdout, result.stderr), (b"out\n", b""))
        with open(f"{self.scratch}/times.json") as file:
            report = json.load(file)
        self.assertEqual(list(report["phases_ns"]), PHASES)
        self.assertEqual(report["start"], "cold")
        times = list(report["phases_ns"].values())
        self.assertEqual(times, sorted(times))
        self.assertIn(report["clock"], ("real time", "emulated wall time", "lab clock"))
        self.assertGreater(report["counters"]["exits"], 0)
        self.assertGreater(report["usage"]["peak_memory_bytes"], 0)
        self.assertIn("virtio_mmio_init", report["initcalls_us"])
        durations = list(report["initcalls_us"].values())
        self.assertEqual(durations, sorted(durations, reverse=True))

    def test_the_table_goes_to_stderr(self):
        result = self.run_guest("echo out", "--timeline", "--kernel", "min")
        self.assertEqual(result.stdout, b"out\n")
        rows = re.findall(r"(?m)^  ([a-z ]+?) +\d+\.\d{3}\b", result.stderr.decode())
        self.assertEqual([row.replace(" ", "_") for row in rows], PHASES)

    def test_initcalls_alone_add_the_slowest_to_the_table(self):
        said = self.run_guest("true", "--initcalls", "--kernel", "min").stderr
        self.assertRegex(said, rb"(?s)\ATimeline.*\nThe slowest of \d+ initcalls[^\n]*\n(  \S+ +\d+\.\d{3}\n)+\Z")

    def test_a_timeline_cannot_go_with_detach(self):
        self.assert_refused(["run", "--timeline", "--detach", "busybox"], "--detach")
