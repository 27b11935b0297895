"""Each mistake gets one line with its cause and the way out, status 125, and changes no file."""

import gzip
import io
import os
import re
import struct
import tarfile

from harness import IMAGE, KERNELS, QUICK, TINYVM, Case, with_mounts
from tiny_kernels import CRASH, CRASH_WORDS, HALT, IDLE, IS_ARM64, elf, kernel, say

MIB = 1 << 20


def head(path, size):
    with open(path, "rb") as file:
        return file.read(size)


def tarball():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("etc/passwd"))
    return archive.getvalue()


class Refusal(Case):
    def files(self):
        paths = [f"{folder}/{name}" for folder, _, names in os.walk(self.scratch) for name in names]
        return {path: ((info := os.lstat(path)).st_size, info.st_mtime_ns, info.st_ctime_ns) for path in paths}

    def refuse(self, args, *phrases, **options):
        with self.subTest(args=args):
            before = self.files()
            self.assert_refused(args, *phrases, **options)
            self.assertEqual(self.files(), before)


class Images(Refusal):
    def test_a_file_that_is_no_ext4_image_is_told_for_what_it_is(self):
        partition_table = bytes(446) + struct.pack("<4xB3xII48x", 0x83, 2048, 2048) + b"\x55\xaa"
        for name, data, size, *phrases in (
                ("a.img", b"", 0, "empty", "again"),
                ("b.img", head(IMAGE, 8192), MIB, "truncated", "again"),
                ("c.img", b"QFI\xfb\0\0\0\3", MIB, "qcow2", "qemu-img convert"),
                ("d.img", tarball(), None, "tar archive", "tinyvm image import"),
                ("e.img", gzip.compress(os.urandom(4096)), None, "gzip", "decompress"),
                ("f.img", gzip.compress(tarball()), None, "gzip", "decompress"),
                ("g.img", partition_table, 2 * MIB, "partitioned", "fdisk"),
                ("h.img", b"", MIB, "no ext4", "tinyvm image import"),
                ("i.img", head(f"{KERNELS}/default/{'vmlinux' if IS_ARM64 else 'bzImage'}", 8192), None, "kernel", "--kernel")):
            self.refuse(["run", self.make_file(name, data, size), "--", "true"], name, *phrases)

    def test_a_path_that_is_no_readable_file_is_refused(self):
        os.mkfifo(f"{self.scratch}/fifo.img")
        self.refuse(["run", "missing.img"], "missing.img", "does not exist")
        self.refuse(["run", "missing"], "no image named 'missing'", "./missing")
        self.refuse(["run", "./user"], "directory", "tinyvm image import")
        self.refuse(["run", "fifo.img"], "pipe")

    def test_a_named_sandbox_with_a_bad_image_or_kernel_leaves_nothing(self):
        zeros = self.make_file("zeros.img", size=MIB)
        self.refuse(["run", "--name", "first", zeros], "no ext4")
        self.refuse(["run", "--name", "first", "--kernel", zeros, IMAGE], "not a Linux kernel")

    def test_a_bad_extra_disk_is_refused(self):
        self.refuse(["run", "--disk", "missing.img", IMAGE], "missing.img", "does not exist")
        self.refuse(["run", "--disk", self.make_file("empty.img"), IMAGE], "empty.img", "is empty")

    def test_a_damaged_file_system_gets_one_line_and_no_panic(self):
        image = self.make_file("damaged.img", head(IMAGE, 4096), os.path.getsize(IMAGE))
        self.refuse(["run", *QUICK, image, "--", "true"], "cannot mount", "e2fsck")


class Kernels(Refusal):
    def test_a_wrong_kernel_is_told_for_what_it_is(self):
        wrong = [(gzip.compress(kernel(HALT)), "gzip", "unpack")]
        if IS_ARM64:
            wrong += [(b"", "empty", "Image"),
                      (b"text\n" * 1000, "not a Linux kernel", "Image"),
                      (head(TINYVM, None), "ELF", "Image")]
        else:
            wrong += [(b"", "empty", "vmlinux"),
                      (b"text\n" * 1000, "not a Linux kernel", "bzImage"),
                      (head(TINYVM, None), "a program", "vmlinux"),
                      (head(f"{KERNELS}/default/vmlinux", MIB), "cut short"),
                      (head(f"{KERNELS}/default/bzImage", 65536), "cut short"),
                      (elf(HALT, machine=183), "architecture", "x86-64")]
        for data, *phrases in wrong:
            path = self.make_file("kernel", data)
            self.refuse(["run", *QUICK, "--kernel", path, IMAGE], path, *phrases)
        self.refuse(["run", "--kernel", "missing", IMAGE], "missing", "does not exist")

    def test_an_initramfs_that_is_missing_or_too_large_is_refused(self):
        self.refuse(["boot", "--initrd", "missing"], "missing", "does not exist")
        self.refuse(["boot", "--mem", "64M", "--initrd", self.make_file("huge", size=64 * MIB)], "--mem")

    def test_a_guest_that_dies_in_boot_shows_its_last_console_lines(self):
        result = self.tinyvm("run", *QUICK, "--cmdline", "rdinit=/missing", IMAGE, "--", "true", status=125)
        self.assertEqual(result.stdout, b"")
        self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]*panicked during boot: VFS")
        self.assertRegex(result.stderr, rb"\n  \| [^\n]*Kernel panic")

    def test_the_console_lines_of_a_dead_guest_cannot_control_the_terminal(self):
        dying = self.make_file("dying", kernel(say(b"last \033[2Jwords\r\n") + CRASH))
        said = self.tinyvm("run", *QUICK, "--kernel", dying, IMAGE, status=125).stderr
        self.assertRegex(said, rb"\Atinyvm: [^\n]*%s during boot\n[^\033]*last [^\033]*words\n\Z" % CRASH_WORDS)

    def test_a_guest_that_never_gets_ready_is_given_up(self):
        self.refuse(["run", "--boot-timeout", "500ms", "--kernel", self.make_file("idle", kernel(IDLE)), IMAGE],
                    "not ready after 500ms", "--boot-timeout")


class Options(Refusal):
    def test_a_bad_value_is_refused_with_the_right_form(self):
        for option, value, phrase in (
                ("--mem", "512", "512M"), ("--mem", "lots", "512M"), ("--mem", "-1G", "512M"),
                ("--mem", "63M", "64M to 64G"), ("--mem", "65G", "64M to 64G"), ("--mem", "9" * 30 + "G", "64G"),
                ("--cpus", "0", "1 to 32"), ("--cpus", "33", "1 to 32"), ("--cpus", "1.5", "whole number"),
                ("--timeout", "soon", "30s"), ("--net", "all", "public"), ("--name", "../up", "letters"),
                ("--workdir", "here", "absolute"), ("--env", "=x", "NAME=VALUE")):
            self.refuse(["run", option, value, IMAGE], option, value, phrase)

    def test_bad_usage_is_refused_with_a_hint(self):
        self.refuse([], "--help")
        self.refuse(["rnu"], "'run'")
        self.refuse(["run"], "usage")
        self.refuse(["run", "--cpu", "2", IMAGE], "--cpus")
        self.refuse(["run", "-Z", IMAGE], "-Z", "--help")
        self.refuse(["run", IMAGE, "--mem"], "needs a value")
        self.refuse(["run", "--offset", "1", IMAGE], "run has no option --offset")
        self.refuse(["run", "--cmdline", "x" * 5000, IMAGE], "--cmdline", "too long")
        self.refuse(["run", *["--disk", "a.img"] * 9, IMAGE], "at most 8")

    def test_only_what_is_close_is_suggested(self):
        for args, suggestion in ((["shell"], None), (["diff"], None), (["rm", "--all"], None), (["snapshot", "x"], None),
                                 (["kil"], "kill"), (["images"], "image"), (["rm", "--froce"], "--force"),
                                 (["hibrenat"], "hibernate"), (["snapshot", "verfy"], "verify")):
            said = self.tinyvm(*args, status=125).stderr.decode()
            self.assertEqual(re.findall(r"did you mean '?([-\w]+)", said), [suggestion] if suggestion else [], said)

    def test_an_output_file_that_cannot_be_written_stops_the_start(self):
        for option in "--status-file", "--timeline", "--console":
            self.refuse(["run", *QUICK, f"{option}=nowhere/file", IMAGE, "--", "echo", "ran"], "nowhere/file")
            self.refuse(["run", *QUICK, f"{option}=user", IMAGE, "--", "echo", "ran"], "user", "directory")

    def test_a_refused_run_leaves_its_output_files_as_they_were(self):
        outputs = [f"--{name}={self.make_file(name, b'earlier')}" for name in ("console", "timeline")]
        self.refuse(["run", *outputs, "missing.img"], "missing.img")
        self.refuse(["run", *outputs, "--kernel", self.make_file("wrong", b"text"), IMAGE], "not a Linux kernel")


class NoEffect(Case):
    def test_a_setting_for_a_command_is_refused_where_there_is_none(self):
        for option in ["--timeout", "2s"], ["--pid1"]:
            self.assert_refused(["run", "-d", "--name", "idle", *QUICK, *option, IMAGE], option[0], "there is none")
            self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def test_a_setting_that_has_no_effect_is_named(self):
        config = self.make_file("both.ini", b"[sandbox]\nmem = 128M\ngrace = 5s\nenv = A=b\n")
        started = self.tinyvm("run", "-d", "--config", config, "--hide", ".env", *QUICK, IMAGE)
        self.assertEqual(started.stderr.decode().splitlines(), ["tinyvm: --config: `tinyvm run` has no use for grace",
                                                                "tinyvm: --hide has no effect without a --share"])
        name = started.stdout.strip()
        for args, phrase in ((["exec", "--config", config, name, "--", "true"], b"no use for mem, grace"),
                             (["exec", "--tty-size", "9x9", name, "--", "true"], b"--tty-size has no effect"),
                             (["exec", "--detach-keys", "none", name, "--", "true"], b"--detach-keys has no effect"),
                             (["logs", "--net", "--raw", name], b"--raw has no effect"),
                             (["ls", "-q", "--json"], b"--quiet has no effect")):
            self.assertIn(phrase, self.tinyvm(*args).stderr)


class Kvm(Refusal):
    def assert_explained(self, mounts, *phrases, way_out="tinyvm-lab"):
        self.refuse(["run", IMAGE, "--", "true"], way_out, *phrases, launcher=with_mounts(mounts))
        report = self.tinyvm("doctor", status=125, launcher=with_mounts(mounts)).stdout.decode()
        self.assertRegex(report, rf"(?m)^error +kvm .*{phrases[0]}")

    def test_missing_kvm_is_named_with_its_remedy(self):
        self.make_file("null")
        self.assert_explained("mount --bind /dev/null null; mount -t tmpfs none /dev; ln -s $PWD/null /dev/null",
                              "no /dev/kvm", "modprobe")

    def test_forbidden_kvm_is_named_with_its_remedy(self):
        os.chmod(self.make_file("locked"), 0)
        self.assert_explained("mount --bind locked /dev/kvm", "may not open /dev/kvm", "sudo")

    def test_a_device_that_is_not_kvm_is_named(self):
        self.assert_explained("mount --bind /dev/null /dev/kvm", "not a KVM device",
                              way_out="a host with KVM" if IS_ARM64 else "tinyvm-lab")
