"""Disks keep what the guest writes, and only where they should, with or without io_uring."""

import errno
import os
import random

from harness import BUILD, IMAGE, SMALL, Case, scaled

MIB = 1 << 20
DATA_BYTES = scaled(1, 256) * MIB


def contents(path):
    with open(path, "rb") as file:
        return file.read()


def fingerprint(path):
    info = os.stat(path)
    return info.st_size, info.st_blocks, info.st_mtime_ns, info.st_ctime_ns


class Blocks:
    """What holds on either way of doing the host's I/O."""

    launcher = ()

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.data = b"".join(random.randbytes(MIB) for _ in range(DATA_BYTES // MIB))
        cls.source = cls.make_file("source.img", cls.data)
        cls.target = cls.make_file("target.img", size=DATA_BYTES)
        cls.full = cls.make_file("full.img", cls.data)
        os.chmod(cls.source, 0o444)
        cls.image_before = fingerprint(IMAGE)
        cls.name = cls.start_sandbox("--disk", "source.img:ro", "--disk", "target.img", "--disk", "full.img",
                                     launcher=cls.launcher)

    def test_extra_disks_are_read_and_written_in_place(self):
        self.sh(self.name, "dd if=/dev/vdb of=/dev/vdc bs=1M iflag=direct conv=fsync")
        self.assertTrue(contents(self.target) == self.data)

    def test_a_read_only_disk_refuses_writes(self):
        result = self.sh(self.name, "blockdev --getro /dev/vdb; blockdev --setrw /dev/vdb; "
                                    "dd if=/dev/zero of=/dev/vdb count=1 conv=fsync", status=1)
        self.assertEqual(result.stdout, b"1\n")
        self.assertTrue(contents(self.source) == self.data)

    def test_a_discard_frees_the_hosts_space_and_nothing_beside_it(self):
        self.sh(self.name, f"blkdiscard -o 4096 -l {DATA_BYTES - 8192} /dev/vdd")
        self.assertLess(os.stat(self.full).st_blocks * 512, DATA_BYTES / 4)
        self.assertTrue(contents(self.full) == self.data[:4096] + bytes(DATA_BYTES - 8192) + self.data[-4096:])

    def test_the_root_keeps_what_is_written_and_the_image_does_not(self):
        size = min(DATA_BYTES, 128 * MIB)
        script = f"head -c {size} /dev/vdb >/copy; sync; echo 3 >/proc/sys/vm/drop_caches; cat /copy"
        self.assertTrue(self.sh(self.name, script).stdout == self.data[:size])
        self.assertEqual(fingerprint(IMAGE), self.image_before)


class WithUring(Blocks, Case):
    def test_a_disk_that_is_being_written_cannot_be_shared(self):
        os.symlink("target.img", f"{self.scratch}/link.img")
        for disk in "target.img", "link.img:ro":
            self.assert_refused(["run", "--disk", disk, IMAGE], "in use")

    def test_a_second_sandbox_shares_read_only_disks_and_sees_the_image_as_it_was(self):
        self.sh(self.name, "touch /mark; sync")
        result = self.run_guest("test ! -e /mark && head -c 512 /dev/vdb", "--disk", "source.img:ro")
        self.assertEqual(result.stdout, self.data[:512])


class UringForbidden(Blocks, Case):
    launcher = (f"{BUILD}/tests/host/without_uring", str(errno.EPERM), "-")

    def test_doctor_warns_of_it(self):
        self.assertRegex(self.tinyvm("doctor", launcher=self.launcher).stdout, rb"warning +io_uring +refused")


class UringMissing(Blocks, Case):
    launcher = (f"{BUILD}/tests/host/without_uring", str(errno.ENOSYS), "-")


class Keeping(Case):
    def test_eight_extra_disks_come_in_order_and_get_unsynced_writes_by_the_end_of_the_run(self):
        disks = [self.make_file(f"{letter}.img", letter.encode(), MIB) for letter in "bcdefghi"]
        script = "for disk in /dev/vd[b-z]; do head -c1 $disk; done; exec 3<>/dev/vdi; printf kept >&3; sleep 9999 &"
        result = self.tinyvm("run", *SMALL, *(f"--disk={disk}" for disk in disks), IMAGE, "--", "sh", "-c", script)
        self.assertEqual(result.stdout, b"bcdefghi")
        self.assertEqual(contents(disks[-1])[:4], b"kept")

    def test_a_named_sandbox_keeps_its_disk_across_a_pause_and_a_stop(self):
        before = fingerprint(IMAGE)
        name = self.start_sandbox("--name", "kept")
        self.sh(name, "echo kept >/file")
        for verb in "pause", "resume", "stop", "start":
            self.tinyvm(verb, name)
        self.assertEqual(self.sh(name, "cat /file").stdout, b"kept\n")
        self.assertEqual(fingerprint(IMAGE), before)
