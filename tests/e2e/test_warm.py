"""Warm starts: the guest is as a cold one is, and whatever befalls a template costs only speed."""

import json
import os
import shutil
import struct
from pathlib import Path

import search
from harness import COLD, IMAGE, KERNELS, PATIENCE, SMALL_MACHINE, WARM, Case, scaled, wait_until, with_mounts
from small_home import SmallHome

MIB = 2**20
# Where the state starts in the template of a machine of 128 MiB.
STATE_OFFSET = 130 * MIB
DESCRIBE = """
    sort /proc/mounts; grep MemTotal /proc/meminfo; nproc; cat /proc/cmdline /proc/partitions /etc/hosts /etc/resolv.conf
    ls -l /dev /run | awk '{ print $1, $3, $4, $NF }'; env | sort; ulimit -a; umask; id; hostname
    ip -o address | cut -d' ' -f2-9; ip route; cat /sys/class/net/*/address /sys/class/net/*/mtu /sys/block/vd?/ro
    cat /proc/sys/fs/inotify/* /proc/sys/vm/max_map_count /proc/sys/net/ipv4/ping_group_range
    cat /shared/note; head -c 5 /dev/vdb; tail -c 512 /dev/vdc | head -c 4
"""


class WarmCase(Case):
    shape = (*SMALL_MACHINE, "--kernel", "min", "--net", "none")

    def setUp(self):
        self.remove_sandboxes()
        self.tinyvm("prune")

    def templates(self):
        return [path for path in Path(self.home).glob("templates/*") if path.suffix != ".new"]

    def start_kind(self, *options, **keywords):
        """Runs a command, which must work without a word from tinyvm, and says how the sandbox started."""
        result = self.run_guest("echo works", "--name", "probe", *options, **keywords)
        self.assertEqual((result.stdout, result.stderr), (b"works\n", b""))
        start = self.inspect("probe")["start"]
        self.tinyvm("rm", "probe")
        return start

    def make_template(self, *options):
        self.assertEqual(self.start_kind(*WARM, *options), "warm")
        [template] = self.templates()
        return template


class Guest(WarmCase):
    shape = SMALL_MACHINE

    def test_it_has_all_that_a_cold_one_has(self):
        os.mkdir(shared := f"{self.scratch}/shared")
        Path(shared, "note").write_text("from the host\n")
        options = ("--name", "twin", "--rm", "--cpus", "2", "-e", "GIVEN=yes", "--share", "shared:/shared",
                   "--disk", self.make_file("first", b"first", MIB),
                   "--disk", self.make_file("second", bytes(3 * MIB - 512) + b"last", 3 * MIB) + ":ro")
        cold, warm = (self.run_guest(DESCRIBE, *options, *start) for start in (COLD, WARM))
        self.assertEqual((cold.stderr, warm.stderr, len(self.templates())), (b"", b"", 1))
        self.assertTrue(cold.stdout.endswith(b"from the host\nfirstlast"), cold.stdout)
        self.maxDiff = None
        self.assertEqual(warm.stdout.decode(), cold.stdout.decode())

    def test_two_share_no_random_value_and_the_template_learns_nothing_of_either(self):
        template = self.make_template()
        before = template.stat()
        script = ("random_now; head -c 16 /dev/urandom | md5sum; cd /proc/sys/kernel/random; cat boot_id uuid; "
                  "grep -E 'stack|vdso' /proc/self/maps; cat /sys/class/net/eth0/address")
        first, second = (self.run_guest(script, "-e", "NOTE=only-this-sandbox").stdout.splitlines() for _ in range(2))
        self.assertEqual((len(first), set(first) & set(second)), (7, set()))
        after = template.stat()
        self.assertEqual((after.st_ino, after.st_mtime_ns), (before.st_ino, before.st_mtime_ns))
        self.assertEqual(search.in_files(template.parent, "only-this-sandbox", "Linux version"), {"Linux version"})

    def test_one_that_runs_on_no_longer_needs_its_template(self):
        template = self.make_template()
        name = self.start_sandbox(launcher=("unshare", "--map-root-user"))
        facts = self.inspect(name)
        self.assertEqual(facts["start"], "warm")
        maps = Path(f"/proc/{facts['pids']['monitor']}/maps")
        wait_until(lambda: template.name not in maps.read_text(), "the monitor to let go of the template")
        os.truncate(template, 0)
        self.sh(name, "echo 3 >/proc/sys/vm/drop_caches; fill_memory 64; ls -R /sys >/dev/null")


class Choice(WarmCase):
    def test_the_first_run_is_cold_and_leaves_a_template_for_the_next(self):
        self.assertEqual(self.start_kind(), "cold")
        wait_until(self.templates, "a template")
        self.assertEqual([self.start_kind(), self.start_kind(*COLD)], ["warm", "cold"])
        self.assertRegex(self.tinyvm("prune").stdout, rb"(?m)^removed templates/128M-[0-9a-f]{16}$")
        self.assertEqual(os.listdir(f"{self.home}/templates"), [])

    def test_watching_a_boot_means_a_cold_one_unless_told_otherwise(self):
        self.make_template()
        self.assertEqual(self.start_kind("--console", "console"), "cold")
        for options, start in ((), "cold"), (("--start", "auto"), "warm"):
            self.assertEqual(self.start_kind("--timeline=times", *options), start)
            report = json.loads(Path(self.scratch, "times").read_text())
            self.assertEqual(report["start"], start)
            self.assertEqual(list(report["phases_ns"].values()), sorted(report["phases_ns"].values()))

    def test_another_kernel_or_shape_gets_a_template_of_its_own(self):
        kernel = shutil.copy(f"{KERNELS}/min/vmlinux", self.scratch)
        self.make_template("--kernel", kernel)
        self.start_kind(*WARM, "--kernel", kernel, "--mem", "96M")
        shutil.copy(f"{KERNELS}/min/vmlinux", kernel)
        self.start_kind(*WARM, "--kernel", kernel)
        self.assertEqual(sorted(path.name.split("-")[0] for path in self.templates()), ["128M", "128M", "96M"])

    def test_many_first_runs_at_once_all_work_and_make_one_template(self):
        runs = [self.spawn("run", *self.shape, *(WARM if number % 2 else ()), IMAGE, "--", "echo", str(number))
                for number in range(scaled(4, 20))]
        for number, run in enumerate(runs):
            self.assertEqual((run.communicate(timeout=PATIENCE), run.returncode), ((b"%d\n" % number, b""), 0))
        self.assertEqual(len(os.listdir(f"{self.home}/templates")), 1)

    def test_an_unknown_kind_is_refused(self):
        self.assert_refused(["run", "--start", "hot", IMAGE], "--start", "auto, cold or warm")


class Damage(WarmCase):
    def damage(self, template, offset, data):
        """Unseen, as a failing disk does it."""
        times = template.stat()
        with open(template, "r+b") as file:
            os.pwrite(file.fileno(), data, offset)
        os.utime(template, ns=(times.st_atime_ns, times.st_mtime_ns))

    def assert_replaced(self):
        self.assertEqual(self.start_kind(), "cold")
        self.assertEqual(self.start_kind(*WARM), "warm")

    def test_one_that_was_cut_short(self):
        os.truncate(self.make_template(), 20 * MIB)
        self.assert_replaced()

    def test_one_whose_state_is_garbled(self):
        self.damage(self.make_template(), STATE_OFFSET + 12, struct.pack("<I", 1))
        self.assert_replaced()

    def test_one_whose_memory_is_gone(self):
        self.damage(self.make_template(), 2 * MIB, bytes(128 * MIB))
        self.assert_replaced()

    def test_a_cache_that_is_read_only_is_used_and_not_added_to(self):
        self.make_template()
        read_only = with_mounts(f"mount --bind -o ro {self.home}/templates {self.home}/templates")
        self.assertEqual(self.start_kind(launcher=read_only), "warm")
        self.assertEqual(self.start_kind("--mem", "96M", launcher=read_only), "cold")


class FullHome(SmallHome):
    shape = WarmCase.shape

    def test_sandboxes_start_cold_and_only_a_demand_for_warm_is_told_why(self):
        self.leave_room(8 * MIB)
        self.assertEqual(self.run_guest("echo works").stderr, b"")
        result = self.run_guest("echo works", *WARM)
        self.assertEqual(result.stdout, b"works\n")
        self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]*starts cold[^\n]*No space left on device\n\Z")
        self.assertEqual(list(self.stored.glob("templates/*")), [])
