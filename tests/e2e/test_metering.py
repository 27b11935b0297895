"""Labels, lifetimes, limits, totals and events.

A rate is checked against the sandbox's own totals, which no slowness of the host can make larger.
"""

import json
import os
import signal
from pathlib import Path

from harness import IMAGE, PATIENCE, SMALL, Case, QuickCase, wait_until
from private_host import PrivateHost

MIB = 1 << 20


class Labels(QuickCase):
    def test_they_are_kept_inherited_and_filter_the_list(self):
        self.start_sandbox("--name", "a", "--label", "team=red", "--label", "job=x=1")
        self.tinyvm("fork", "--label", "team=blue", "a", "b")
        self.tinyvm("stop", "--grace", "0", "a")
        for wanted, names in ((["team"], b"a\nb\n"), (["team=red"], b"a\n"), (["team=blue", "job=x=1"], b"b\n"),
                              (["team=re"], b""), (["tea"], b"")):
            self.assertEqual(self.tinyvm("ls", "-q", *(f"--label={label}" for label in wanted)).stdout, names)

    def test_bad_values_are_refused(self):
        for option, value, cause in (("--label", "team", "KEY=VALUE"), ("--disk-rate", "100", "unit"),
                                     ("--net-rate", "10Mbit", "not a size"), ("--cpu-share", "0.5", "50%"),
                                     ("--disk-iops", "0", "from 1"), ("--disk-quota", "1M", "64M")):
            self.assert_refused(["run", option, value, IMAGE], option, cause)


class Limits(Case):
    def assert_limited(self, name, script, key, rate, least, slack):
        """The script uses at least so much, and no more than its time allows."""
        before = self.inspect(name)["stats"]
        self.sh(name, script)
        added = {each: value - before[each] for each, value in self.inspect(name)["stats"].items()}
        self.assertGreaterEqual(added[key], least)
        self.assertLessEqual(added[key], rate * (added["running_ns"] / 1e9 + 0.1) + slack)

    def test_a_disk_keeps_to_its_rates(self):
        name = self.start_sandbox("--disk-rate", "2M/s", "--disk-iops", "40")
        self.assert_limited(name, "dd if=/dev/vda of=/dev/null bs=1M count=8 iflag=direct", "disk_read_bytes",
                            2 * MIB, 8 * MIB, MIB)
        self.assert_limited(name, "dd if=/dev/vda of=/dev/null bs=4k count=160 iflag=direct", "disk_operations", 40, 160, 1)

    def test_the_network_keeps_to_its_rate_each_way(self):
        host = self.closed_at_end(PrivateHost(
            "ip tuntap add tap0 mode tap; ip address add 192.0.2.1/24 dev tap0; ip link set tap0 up"))
        name = self.start_sandbox("--net", "tap:tap0", "--ip", "192.0.2.2/24", "--net-rate", "32K", preexec_fn=host.enter)
        # Each ping is answered in full.
        for key in "net_sent_bytes", "net_received_bytes":
            self.assert_limited(name, f"for i in 1 2; do ping -qc1 -s 60000 -W {PATIENCE} 192.0.2.1 || exit; done",
                                key, 32 << 10, 120000, 1514)

    def test_busy_vcpus_keep_to_their_share_also_after_a_pause(self):
        name = self.start_sandbox("--cpu-share", "50%", "--kernel", "min")
        monitor = self.inspect(name)["pids"]["monitor"]

        def sample():
            threads = [task for task in Path(f"/proc/{monitor}/task").iterdir() if task.name != str(monitor)]
            return sum(int((task / "schedstat").read_text().split()[0]) for task in threads)

        self.sh(name, "while :; do :; done", "-d")
        self.tinyvm("pause", name)
        self.tinyvm("resume", name)
        began_ns, used_ns = self.inspect(name)["stats"]["running_ns"], sample()
        while sample() - used_ns < 2e9:
            self.spawn("stats", name).wait(PATIENCE)
        self.assertLessEqual(sample() - used_ns, (self.inspect(name)["stats"]["running_ns"] - began_ns) / 2 + 0.3e9)
        self.tinyvm("kill", name)

    def test_a_quota_bounds_the_layer_and_is_named(self):
        result = self.run_guest("! dd if=/dev/zero of=/large bs=1M count=100 oflag=direct", "--disk-quota", "64M",
                                "--name", "full", status=None)
        self.assertIn(b"--disk-quota", result.stderr)
        self.assertTrue(60 * MIB < self.inspect("full")["stored_bytes"] < 65 * MIB)


class Life(QuickCase):
    def test_a_lifetime_ends_a_sandbox_that_nobody_owns(self):
        self.tinyvm("run", "-d", *self.shape, "--name", "brief", IMAGE, "--", "sleep", "1d")
        self.tinyvm("stop", "--grace", "0", "brief")
        self.tinyvm("start", "--lifetime", "5s", "brief", status=None)
        wait_until(lambda: self.inspect("brief")["state"] == "stopped", "the lifetime to end")
        self.assertIn(b"--lifetime of 5s is over", self.tinyvm("logs", "brief").stdout)

    def test_totals_outlast_a_stop_a_hibernation_and_a_crash_and_each_is_an_event(self):
        events = self.spawn("events")
        wait_until(lambda: list(Path(self.home).glob("listeners/[!.]*")), "the listener")
        seen = [0]

        def check(state, grows):
            [row] = json.loads(self.tinyvm("stats", "--json", "kept").stdout)
            self.assertEqual((row["state"], row["memory_bytes"] > 0), (state, state == "running"))
            self.assertGreaterEqual(row["totals"]["disk_written_bytes"], seen[-1] + grows * MIB)
            seen.append(row["totals"]["disk_written_bytes"])

        def write():
            self.sh("kept", "dd if=/dev/zero of=/file bs=1M count=1 conv=fsync")
            check("running", True)

        self.start_sandbox("--name", "kept")
        for order, state, back in ("stop", "stopped", "start"), ("hibernate", "hibernated", "resume"):
            write()
            self.tinyvm(order, "kept")
            check(state, False)
            self.tinyvm(back, "kept")
        write()
        self.tinyvm("pause", "kept")
        totals = Path(self.home, "sandboxes/kept/totals")
        wait_until(lambda: int.from_bytes(totals.read_bytes()[16:24], "little") >= seen[-1], "the totals to be stored")
        os.kill(self.inspect("kept")["pids"]["keeper"], signal.SIGKILL)

        def states_until(last, count):
            states = []
            while states.count(last) < count:
                event = json.loads(events.stdout.readline())
                states += [event["state"]] * (event["name"] == "kept")
            return " ".join(state for state in states if state != "stopping")

        self.assertEqual(states_until("stopped", 2),
                         "booting running stopped booting running hibernated booting running paused stopped")
        check("stopped", False)
        self.assertRegex(self.tinyvm("stats").stdout, rb"\ANAME .* SENT\n(.*\n)*kept +stopped ")
        self.tinyvm("rm", "kept")
        self.assertEqual(states_until("removed", 1), "removed")

        events.kill()
        events.wait()
        self.tinyvm("run", *SMALL, "--kernel", "min", IMAGE, "--", "true")
        self.assertEqual(list(Path(self.home).glob("listeners/*")), [])
