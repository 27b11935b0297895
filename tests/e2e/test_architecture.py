"""What differs between x86-64 and arm64: the device tree, and files that are for the other one."""

import os
import subprocess

from harness import IMAGE, SMALL, Case
from tiny_kernels import IDLE, IS_ARM64, arm64_image, elf, kernel, say

OWN, OTHER = ("arm64", "x86-64") if IS_ARM64 else ("x86-64", "arm64")
FOREIGN_PROGRAM = elf(b"", machine=62 if IS_ARM64 else 183)


class Foreign(Case):
    def test_a_kernel_is_refused_by_name(self):
        path = self.make_file("kernel", (elf if IS_ARM64 else arm64_image)(bytes(4)))
        self.assert_refused(["boot", "--kernel", path], path, f"for {OTHER}", OWN)

    def test_an_image_is_refused_by_name(self):
        os.makedirs(f"{self.scratch}/root/bin")
        for name in "sh", "true":
            os.chmod(self.make_file(f"root/bin/{name}", FOREIGN_PROGRAM), 0o755)
        subprocess.run(["mke2fs", "-qt", "ext4", "-d", "root", "foreign.img", "8M"], cwd=self.scratch, check=True,
                       stdout=subprocess.DEVNULL)
        self.assert_refused(["run", *SMALL, "foreign.img", "--", "true"], f"the image is for {OTHER}", OWN)

    def test_a_program_is_refused_by_name(self):
        name = self.start_sandbox()
        self.sh(name, "cat >/program; chmod +x /program", input=FOREIGN_PROGRAM)
        self.assertIn(f"/program is for {OTHER}".encode(), self.tinyvm("exec", name, "--", "/program", status=126).stderr)


class DeviceTree(Case):
    def dump(self, path, *options):
        return ["boot", "--kernel", self.make_file("kernel", kernel(say(b"ran") + IDLE)), "--dump-dtb", path, *options]

    if IS_ARM64:
        def test_it_describes_the_machine_which_does_not_run(self):
            path = self.make_file("tree.dtb", size=1 << 20)
            result = self.tinyvm(*self.dump(path, "--cpus", "32", "--mem", "5G", "--cmdline", "mine", IMAGE))
            self.assertEqual((result.stdout, result.stderr), (b"", b""))
            dtc = subprocess.run(["dtc", "-I", "dtb", "-O", "dts", path], capture_output=True, text=True)
            self.assertEqual((dtc.returncode, dtc.stderr), (0, ""))
            self.assertEqual((dtc.stdout.count("cpu@"), dtc.stdout.count("virtio@")), (32, 2))
            self.assertIn("reg = <0x00 0x80000000 0x01 0x40000000>;", dtc.stdout)
            self.assertIn(' mine";', dtc.stdout)
            self.assertLess(os.path.getsize(path), 1 << 20)

        def test_a_file_that_cannot_be_written_is_named(self):
            self.assert_refused(self.dump("nowhere/tree.dtb"), "nowhere/tree.dtb")
    else:
        def test_a_machine_without_one_says_so_and_writes_nothing(self):
            self.assert_refused(self.dump("tree.dtb"), "no device tree", "arm64")
            self.assertFalse(os.path.exists(f"{self.scratch}/tree.dtb"))
