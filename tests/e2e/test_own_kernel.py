"""A kernel and a command line of the user's own, the moments that stop a boot, and Firecracker's files."""

import json
import os
import shutil
import socket
import stat
from pathlib import Path

from harness import IMAGE, KERNELS, PATIENCE, SMALL, Case, wait_until
from private_host import PrivateHost
from test_boot import cpio
from tiny_kernels import BOOT_MARKER, HALT, IDLE, IS_ARM64, kernel, say

BOOT = ("boot", "--mem", "128M")


def as_init(script):
    """Arguments for the kernel. The script has no double quote."""
    return f'quiet init=/bin/sh -- -c "{script}"'


class Stops(Case):
    def boot(self, code, *options):
        return *BOOT, "--kernel", self.make_file("kernel", kernel(code)), *options

    def assert_marked(self, *options, **keywords):
        result = self.tinyvm(*BOOT, f"--timeline={self.scratch}/times", *options, **keywords)
        self.assertIn("boot_marker", json.loads(Path(self.scratch, "times").read_text())["phases_ns"])
        return result.stdout

    def test_a_text_stops_the_machine_and_the_marker_then_does_not(self):
        code = BOOT_MARKER + say(b"lologin:") + IDLE
        seen = self.assert_marked("--kernel", self.make_file("kernel", kernel(code)), "--until-console", "login:")
        self.assertEqual(seen, b"lologin:")
        self.assert_refused(self.boot(BOOT_MARKER + HALT, "--until-console", "login:"), "did not appear")

    def test_the_shipped_kernels_can_write_the_marker(self):
        address = "0x40000000" if IS_ARM64 else "0xc0000000"
        mount = "mount -t devtmpfs dev /dev"
        for name, script in (("default", f"{mount}; test -e /dev/mem || echo tinyvm-boot-marker"),
                             ("min", f"{mount}; devmem {address} 8 123")):
            self.assert_marked("--kernel", name, "--until-marker", "--cmdline", as_init(f"{script}; sleep 5"), IMAGE)

    def test_a_port_stops_the_machine_only_once_it_accepts(self):
        script = "ip address add {}/24 dev eth0; ip link set eth0 up; sleep 1; echo open; sleep 1; nc -l -p 22"
        self.assertIn(b"open", self.assert_marked("--net", "public", "--until-port", "22", IMAGE,
                                                  "--cmdline", as_init(script.format("10.0.2.15")),
                                                  launcher=("unshare", "--map-current-user", "--net")))
        host = self.closed_at_end(PrivateHost(
            "ip tuntap add tap0 mode tap; ip address add 192.0.2.1/24 dev tap0; ip link set tap0 up"))
        self.assertIn(b"open", self.assert_marked("--net", "tap:tap0", "--until-port", "192.0.2.2:22", IMAGE,
                                                  "--cmdline", as_init(script.format("192.0.2.2")),
                                                  preexec_fn=host.enter))

    def test_a_moment_that_cannot_come_is_refused(self):
        self.assert_refused(self.boot(IDLE, "--until-port", "22"), "--net public")
        self.assert_refused(self.boot(IDLE, "--until-port", "host:22"), "172.16.0.2:22")
        self.assert_refused(self.boot(IDLE, "--net", "public", "--until-port", "192.0.2.2:22"), "10.0.2.15")
        self.assert_refused(self.boot(IDLE, "--until-port", "22", "--until-console", "x"), "one end")
        self.assert_refused(self.boot(IDLE, "--until-console", "x" * 129), "128 bytes")


class CommandLine(Case):
    def test_it_can_be_replaced_and_the_timeline_has_all_of_it(self):
        seen = self.tinyvm("run", *SMALL, "--replace-cmdline", "console=ttyS0 quiet", "--cmdline", "a=b",
                           "--timeline=times", IMAGE, "--", "cat", "/proc/cmdline").stdout.decode().strip()
        given = json.loads(Path(self.scratch, "times").read_text())["cmdline"]
        # The rest is built into the kernel.
        self.assertEqual(seen[-len(given):], given)
        self.assertEqual([word for word in given.split() if not word.startswith("virtio_mmio.")],
                         ["console=ttyS0", "quiet", "a=b"])

    def test_a_bare_machine_has_initcalls_too(self):
        self.tinyvm(*BOOT, "--initcalls", "--timeline=times", "--until-console", "initcall sock_init")
        self.assertIn("init_elf_binfmt", json.loads(Path(self.scratch, "times").read_text())["initcalls_us"])


class Run(Case):
    def own_kernel(self):
        folder = Path(self.scratch, self._testMethodName)
        folder.mkdir(exist_ok=True)
        return shutil.copy(f"{KERNELS}/default/vmlinux", folder)

    def arguments(self, path, *options):
        return "run", *SMALL, "--net", "none", "--kernel", path, *options, IMAGE, "--", "true"

    def test_what_a_kernel_lacks_is_named_in_one_line(self):
        path = self.own_kernel()
        for initcall, option in (("virtio_vsock_init", "VIRTIO_VSOCKETS"), ("virtio_mmio_init", "VIRTIO_MMIO"),
                                 ("ext4_init_fs", "EXT4_FS")):
            self.assert_refused(self.arguments(path, "--cmdline", f"initcall_blacklist={initcall}"),
                                f"lacks CONFIG_{option};")

    def test_a_kernel_that_cannot_start_init_is_explained_by_its_configuration(self):
        path = self.own_kernel()
        config = Path(KERNELS, "default/config").read_text()
        Path(path).with_name(".config").write_text(config.replace("CONFIG_BINFMT_ELF=y", ""))
        self.assert_refused(self.arguments(path, "--cmdline", "initcall_blacklist=init_elf_binfmt"), "CONFIG_BINFMT_ELF")
        self.tinyvm(*self.arguments(path))

    def test_a_module_that_is_refused_is_named_if_something_is_then_missing(self):
        path = self.own_kernel()
        Path(path).with_name("virtio_blk.ko").write_text("not a module")
        Path(path).with_name("modules.dep").write_text("virtio_blk.ko:\n")
        modules = "--modules", os.path.dirname(path)
        self.assert_refused(self.arguments(path, *modules, "--cmdline", "initcall_blacklist=virtio_blk_init"),
                            "virtio_blk.ko", "CONFIG_MODULES")
        self.assert_refused(self.arguments(path, "--modules", self.env["HOME"]), "has no modules")

    def test_an_initramfs_is_unpacked_beneath_the_agents(self):
        initrd = self.make_file("initrd", cpio((b"init", stat.S_IFREG | 0o755, b"not ours"),
                                               (b"large", stat.S_IFREG, bytes(8 << 20))) + b"\0")
        kept_kib = self.run_guest("awk '/^(Shmem|Unevictable):/ { sum += $2 } END { print sum }' /proc/meminfo",
                                  "--initrd", initrd).stdout
        self.assertGreater(int(kept_kib), 8 << 10)


class FirecrackerFile(Case):
    def test_the_machine_is_the_one_that_it_describes(self):
        host = self.closed_at_end(PrivateHost("ip tuntap add tap0 mode tap"))
        os.mkdir(f"{self.scratch}/files")
        data = self.make_file("data", size=1 << 20)
        script = ("mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; nproc; cat /sys/class/net/eth0/address"
                  " /sys/block/vda/ro; echo written >/dev/vdb; sync; echo hello | vsock_peer connect 52 ask;"
                  " vsock_peer listen 53 echo; reboot -f").replace("vsock_peer", "/usr/local/bin/vsock_peer")
        Path(self.scratch, "files/vm.json").write_text(json.dumps({
            "boot-source": {"kernel_image_path": f"{KERNELS}/default/vmlinux",
                            "boot_args": "console=ttyS0 reboot=k " + as_init(script)},
            "drives": [{"drive_id": "data", "path_on_host": "data", "is_root_device": False},
                       {"drive_id": "root", "path_on_host": IMAGE, "is_root_device": True, "is_read_only": True}],
            "machine-config": {"vcpu_count": 1, "mem_size_mib": 128},
            "network-interfaces": [{"iface_id": "eth0", "host_dev_name": "tap0", "guest_mac": "06:00:ac:10:00:02"}],
            "vsock": {"guest_cid": 77, "uds_path": "v.sock"}}))
        stale, listener, client = (self.closed_at_end(socket.socket(socket.AF_UNIX)) for _ in range(3))
        path = f"/proc/self/fd/{os.open(self.scratch, os.O_PATH)}/v.sock"
        stale.bind(path)
        listener.bind(f"{path}_52")
        listener.listen()
        listener.settimeout(PATIENCE)
        machine = self.spawn("boot", "--cpus", "2", "--firecracker-config", "files/vm.json", preexec_fn=host.enter,
                             launcher=("env", "-C", self.scratch))
        with listener.accept()[0] as call:
            # To its end: a guest that shuts down a socket after its peer has closed it then reads ENOTCONN.
            self.assertEqual(call.makefile("rb").read(), b"hello\n")
        self.assertEqual([machine.stdout.readline().strip() for _ in range(4)],
                         [b"2", b"06:00:ac:10:00:02", b"1", b"listening"])
        client.connect(path)
        client.sendall(b"CONNECT 53\n")
        self.assertRegex(client.recv(100), rb"\AOK \d+\n\Z")
        client.close()
        self.assertEqual(machine.wait(PATIENCE), 0)
        self.assertEqual(Path(data).read_bytes()[:8], b"written\n")
        wait_until(lambda: not os.path.exists(path), "the socket to go")
