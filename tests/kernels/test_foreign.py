"""Debian's stock kernel, and one that was built from Firecracker's guest configuration."""

import json
import os
import shutil
import socket
from pathlib import Path

from harness import IMAGE, PATIENCE, SMALL, TINYVM, Case, Terminal
from private_host import PrivateHost

DEBIAN = Path(os.environ["TINYVM_TEST_STOCK_DEBIAN"])
[VMLINUZ], [INITRD] = DEBIAN.glob("boot/vmlinuz-*"), DEBIAN.glob("boot/initrd.img-*")
DISK = DEBIAN / "images/debian"
FIRECRACKER, FIRECRACKER_KERNEL = os.environ["TINYVM_TEST_FIRECRACKER"], os.environ["TINYVM_TEST_FIRECRACKER_KERNEL"]
TAP = "ip tuntap add tap0 mode tap; ip address add 192.0.2.1/24 dev tap0; ip link set tap0 up"
# It answers over vsock with what it could do.
TRY_DEVICES = ("ip address add 192.0.2.2/24 dev eth0; ip link set eth0 up; "
               "{ nproc; head -c 4 /dev/vdb; echo back >/dev/vdb && sync; busybox ping -qc1 -W60 192.0.2.1 >/dev/null && echo pong; }"
               " | /usr/local/bin/vsock_peer connect 52 ask")


class KernelCase(Case):
    def setUp(self):
        self.host = self.closed_at_end(PrivateHost(TAP))
        self.listener = self.closed_at_end(socket.socket(socket.AF_UNIX))
        Path(self.scratch, "v_52").unlink(missing_ok=True)
        self.listener.bind(f"{self.scratch}/v_52")
        self.listener.listen()
        self.listener.settimeout(PATIENCE)

    def start(self, *argv):
        self.data = self.make_file("data", b"out\n", 1 << 20)
        terminal = self.closed_at_end(Terminal())
        terminal.start(["nsenter", f"--target={self.host.holder.pid}", "--preserve-credentials", "-U", "-n", *argv],
                       env=self.env, cwd=self.scratch)
        return terminal

    def assert_devices_work(self):
        with self.listener.accept()[0] as call, call.makefile("rb") as said:
            call.settimeout(PATIENCE)
            # Firecracker does not pass on the end of one direction.
            self.assertEqual([said.readline() for _ in range(3)], [b"2\n", b"out\n", b"pong\n"])
        self.assertEqual(Path(self.data).read_bytes()[:5], b"back\n")

    def assert_boots_to_a_login(self, *options):
        terminal = self.start(TINYVM, "boot", "--cpus", "2", "--mem", "512M", "--net", "tap:tap0", "--vsock", "v",
                              "--disk", "data", "--cmdline", "quiet systemd.default_device_timeout_sec=0", *options, DISK)
        for prompt, answer in (b"login: ", "root"), (b"Password: ", "root"), (b"# ", TRY_DEVICES):
            terminal.expect(prompt)
            terminal.type(answer.encode() + b"\r")
        self.assert_devices_work()
        terminal.expect(b"# ")
        terminal.type(b"dmesg | grep -ciE 'ACPI.*(error|warning)|BIOS bug'; poweroff -ff\r")
        terminal.expect(b"\r0\r\n")
        terminal.expect(b"Power down")
        self.assertEqual(terminal.finish(), 0)


class Debian(KernelCase):
    def test_it_boots_its_own_system_to_a_login(self):
        self.assert_boots_to_a_login("--kernel", VMLINUZ, "--initrd", INITRD)

    def test_it_runs_a_command_with_the_modules_beside_it(self):
        self.make_file("shared", b"seen\n")
        result = self.run_guest("uname -r; cat /mnt/shared; ping -qc1 -W60 192.0.2.1 >/dev/null", "--mem", "256M",
                                "--kernel", VMLINUZ, "-v", f"{self.scratch}:/mnt", "--net", "tap:tap0",
                                "--ip", "192.0.2.2/24", preexec_fn=self.host.enter)
        self.assertEqual(result.stdout.decode(), VMLINUZ.name.removeprefix("vmlinuz-") + "\nseen\n")

    def test_without_its_modules_or_its_initramfs_it_says_what_is_missing(self):
        copy = shutil.copy(VMLINUZ, self.scratch)
        self.assert_refused(["run", *SMALL, "--mem", "256M", "--kernel", copy, IMAGE, "--", "true"],
                            "CONFIG_VIRTIO_MMIO", "--modules")
        result = self.tinyvm("boot", "--mem", "256M", "--kernel", VMLINUZ, "--cmdline", "quiet", IMAGE, status=125)
        self.assertRegex(result.stderr, rb"CONFIG_VIRTIO_BLK \(a module\).*--initrd")


class Firecracker(KernelCase):
    def setUp(self):
        self.assertTrue(FIRECRACKER_KERNEL, "set FIRECRACKER_KERNEL to a vmlinux of Firecracker's guest configuration")
        super().setUp()

    def test_its_kernel_boots_debian_to_a_login(self):
        self.assert_boots_to_a_login("--kernel", FIRECRACKER_KERNEL)

    def test_its_kernel_runs_a_command(self):
        self.assertEqual(self.run_guest("ls /sys/firmware/acpi/tables/DSDT; nproc", "--kernel", FIRECRACKER_KERNEL,
                                        "--cpus", "2").stdout, b"/sys/firmware/acpi/tables/DSDT\n2\n")

    def test_one_file_boots_on_both_monitors(self):
        self.assertTrue(FIRECRACKER, "put firecracker on PATH")
        script = f"mount -t proc proc /proc; {TRY_DEVICES}; reboot -f"
        self.make_file("vm.json", json.dumps({
            "boot-source": {"kernel_image_path": FIRECRACKER_KERNEL,
                            "boot_args": f'console=ttyS0 reboot=k panic=1 quiet init=/bin/sh -- -c "{script}"'},
            "drives": [{"drive_id": "root", "path_on_host": IMAGE, "is_root_device": True, "is_read_only": True},
                       {"drive_id": "data", "path_on_host": "data", "is_root_device": False}],
            "machine-config": {"vcpu_count": 2, "mem_size_mib": 256},
            "network-interfaces": [{"iface_id": "eth0", "host_dev_name": "tap0", "guest_mac": "06:00:c0:00:02:02"}],
            "vsock": {"guest_cid": 5, "uds_path": "v"}}).encode())
        for argv in [FIRECRACKER, "--no-api", "--config-file"], [TINYVM, "boot", "--firecracker-config"]:
            with self.subTest(argv[0]):
                terminal = self.start(*argv, "vm.json")
                self.assert_devices_work()
                self.assertEqual(terminal.finish(), 0)
