"""Machines of every size boot, from every kind of kernel, and have what they were given."""

import random
import re

from harness import IMAGE, KERNELS, PATIENCE, Case, scaled
from tiny_kernels import IS_ARM64

GIB_IN_MIB = 1024


class Cpus(Case):
    def assert_cpus_run(self, count, cpus):
        """Only the listed CPUs are brought up, since each costs an emulated host seconds."""
        script = f"""cd /sys/devices/system/cpu; cat present; for cpu in {" ".join(map(str, cpus))}; do
            [ $cpu = 0 ] || [ ! -e cpu$cpu/online ] || echo 1 >cpu$cpu/online; taskset -c $cpu cut -d' ' -f39 /proc/self/stat; done"""
        result = self.run_guest(script, "--cpus", str(count), "--cmdline", "" if len(cpus) == count else "maxcpus=1")
        self.assertEqual(result.stdout.decode().split(), [f"0-{count - 1}", *map(str, cpus)], result.stderr)

    def test_two_cpus_each_run_a_program(self):
        self.assert_cpus_run(2, [0, 1])

    def test_thirty_two_cpus_each_run_a_program(self):
        """The arm64 kernel cannot bring one up later."""
        self.assert_cpus_run(32, range(32) if IS_ARM64 else scaled([0, 31], range(32)))


class Memory(Case):
    def assert_total(self, output, size_mib):
        """The kernel keeps a fixed amount, and a share that grows with the size."""
        total_mib = int(re.search(rb"MemTotal: +(\d+) kB", output)[1]) / 1024
        self.assertTrue(size_mib * 0.97 - 32 < total_mib < size_mib, total_mib)

    def test_the_smallest_guest_has_room_to_work(self):
        self.assert_total(self.run_guest("fill_memory 16 && cat /proc/meminfo", "--mem", "64M").stdout, 64)

    def test_the_default_guest_has_one_cpu_and_one_gib(self):
        script = "nproc; cat /proc/meminfo"
        output = self.tinyvm("run", "--boot-timeout", str(PATIENCE), IMAGE, "sh", "-c", script).stdout
        self.assertEqual(output[:2], b"1\n")
        self.assert_total(output, GIB_IN_MIB)

    def assert_high_memory_works(self, size_mib, fill_mib):
        """On x86-64 Linux hands out high memory first, so the devices' buffers are there as well."""
        data = random.randbytes(256 * 1024)
        result = self.run_guest(f"fill_memory {fill_mib} >&2 && cat /proc/meminfo >&2 && cat /dev/vdb",
                                "--mem", f"{size_mib}M", "--disk", f"{self.make_file('data.img', data)}:ro")
        # arm64 has no hole, and so no second region to find.
        if not IS_ARM64:
            self.assertGreater(int(result.stderr.split()[0]), min(fill_mib, size_mib - 3 * GIB_IN_MIB) / 2)
        self.assert_total(result.stderr, size_mib)
        self.assertTrue(result.stdout == data)

    def test_a_guest_across_the_32_bit_hole_uses_its_high_memory(self):
        self.assert_high_memory_works(3584, scaled(64, 3300))

    def test_the_largest_guest_uses_its_high_memory(self):
        self.assert_high_memory_works(scaled(5, 64) * GIB_IN_MIB, scaled(16, 256))


class Kernels(Case):
    def assert_boots_by_the_linux_protocol(self, kernel):
        """The loader's type in the boot parameters is 0xff from tinyvm, and Xen's after PVH."""
        script = "od -An -tx1 -j528 -N1 /sys/kernel/boot_params/data; grep -o own=1 /proc/cmdline"
        result = self.run_guest(script, "--kernel", kernel, "--cmdline", "own=1")
        self.assertEqual(result.stdout.split(), [b"ff", b"own=1"])

    if not IS_ARM64:
        def test_a_bzimage_boots(self):
            self.assert_boots_by_the_linux_protocol(f"{KERNELS}/default/bzImage")

        def test_an_elf_kernel_without_pvh_boots(self):
            with open(f"{KERNELS}/default/vmlinux", "rb") as file:
                vmlinux = file.read()
            pvh_note = b"\x12\0\0\0Xen\0"
            self.assertIn(pvh_note, vmlinux)
            vmlinux = vmlinux.replace(pvh_note, b"\x12\0\0\0Nil\0")
            self.assert_boots_by_the_linux_protocol(self.make_file("vmlinux", vmlinux))

    def test_the_min_kernel_runs_commands_and_has_terminals(self):
        script = "test ! -e /sys/kernel && open_pty && cat"
        self.assertEqual(self.run_guest(script, "--kernel", "min", "--mem", "64M", input=b"in").stdout, b"pty\nin")
