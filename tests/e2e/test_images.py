"""Container images run with their own defaults, and sandboxes become images again."""

import json
import os
import random
import re
import shutil
import struct
import subprocess
import tarfile

from harness import IMAGE, SMALL, Case
from oci import CAPABILITY, Layout, Registry, directory, entry, hard_link, symlink, tar

BUSYBOX = entry("bin/busybox",
                subprocess.check_output(["debugfs", "-R", "cat /bin/busybox", IMAGE], stderr=subprocess.DEVNULL),
                mode=0o755)
SYSTEM = tar(*map(directory, [".", "bin", "dev", "etc", "proc", "run", "sys"]), directory("tmp", 0o1777), BUSYBOX,
             symlink("bin/sh", "busybox"), entry("etc/passwd", b"app:x:70:80::/tmp:/bin/sh\n"),
             entry("etc/hosts"), entry("etc/hostname"), entry("etc/resolv.conf"))
REPORT = 'echo "$(id -u):$(id -g) $PWD $FROM $OWN $LANG $0 $*"'
DEFAULTS = {"Env": ["PATH=/bin", "FROM=image", "OWN=image", "LANG=C.UTF-8"], "User": "app", "WorkingDir": "/srv",
            "Entrypoint": ["sh", "-c", REPORT, "entry"], "Cmd": ["default", "words"]}
# The owner, user 70, the group, the mask and the others.
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 4, 70, 4, 4, -1, 0x10, 4, -1, 0x20, 4, -1)


def check_file_system(path):
    result = subprocess.run(["e2fsck", "-fn", path], capture_output=True, text=True)
    assert not result.returncode and "? no" not in result.stdout, result.stdout


class Defaults(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.layout = Layout(f"{cls.scratch}/layout").add([SYSTEM], **DEFAULTS)
        cls.tinyvm("image", "pull", Registry(cls).push(cls.layout, "team/app:1"))

    def report(self, *args, **keywords):
        return self.tinyvm("run", *SMALL, *args, **keywords).stdout.decode()

    def test_a_pulled_image_runs_with_its_own_defaults(self):
        self.assertEqual(self.report("app:1", env={**self.env, "LANG": "de_DE.UTF-8"}), "70:80 /srv image image C.UTF-8 entry default words\n")

    def test_options_and_a_command_beat_them(self):
        self.assertEqual(self.report("-u0", "-w/etc", "-eOWN=own", "app:1", "--", "given"),
                         "0:0 /etc image own C.UTF-8 entry given\n")
        self.assertEqual(self.report("--entrypoint", "sh", "app:1", input=b"echo alone"), "alone\n")

    def test_a_kept_sandbox_holds_its_image_and_its_export_runs_elsewhere(self):
        self.tinyvm("image", "import", "--disk-size", "64M", self.layout, "held")
        self.start_sandbox("--name", "kept", image="held")
        self.assertEqual(self.tinyvm("wait", "kept").returncode, 0)
        self.assertIn(b"entry default words", self.tinyvm("logs", "--raw", "kept").stdout)
        self.assertEqual(self.sh("kept", "echo $(id -u) $PWD $FROM | tee /tmp/note").stdout, b"70 /srv image\n")
        self.assert_refused(["image", "export", "kept", "out.img"], "stop it first")
        self.tinyvm("stop", "kept")
        self.assert_refused(["image", "rm", "held"], "in use")
        self.tinyvm("image", "export", "kept", "out.img")
        self.assert_refused(["image", "export", "kept", "out.img"], "exists")
        self.tinyvm("rm", "kept")
        self.tinyvm("image", "rm", "held")

        check_file_system(path := f"{self.scratch}/out.img")
        self.assertLess(os.stat(path).st_blocks * 512, 16 << 20)
        elsewhere = {**self.env, "TINYVM_HOME": f"{self.scratch}/elsewhere"}
        self.assertEqual(self.report("--entrypoint", "none", path, "sh", "-c", "cat /tmp/note; id -u", env=elsewhere),
                         "70 /srv image\n70\n")


class Growing(Case):
    def size_in_mib(self, name):
        return int(self.sh(name, "df -Pm /").stdout.split()[-5])

    def test_a_disk_grows_sparsely_at_any_start_and_its_clone_exports_every_layer(self):
        self.assert_refused(["run", "--disk-size", "64M", IMAGE], "only grows")
        self.start_sandbox("--name", "first", "--disk-size", "1G")
        self.assertGreater(self.size_in_mib("first"), 900)
        self.sh("first", "fallocate -l 600M /large; seq 50000 >/frozen")
        self.tinyvm("snapshot", "create", "first", "saved")
        self.tinyvm("hibernate", "first")
        self.assert_refused(["image", "export", "first", "out.img"], "hibernated")
        self.assert_refused(["run", "--from", "saved", "--disk-size", "2G"], "cannot change")
        self.tinyvm("run", "--name", "clone", "--from", "saved", "--", "sh", "-c", "echo own >/own")
        self.tinyvm("start", "--disk-size", "4G", "clone")
        self.assertGreater(self.size_in_mib("clone"), 3800)
        self.sh("clone", "fallocate -l 2G /larger")
        self.tinyvm("stop", "clone")
        self.assert_refused(["start", "--disk-size", "2G", "clone"], "only grows", "4096M")
        self.assertLess(os.stat(f"{self.home}/sandboxes/clone/layer").st_blocks * 512, 16 << 20)

        self.tinyvm("image", "export", "clone", "out.img")
        check_file_system(path := f"{self.scratch}/out.img")
        for name, content in ("frozen", "".join(f"{i + 1}\n" for i in range(50000))), ("own", "own\n"):
            self.assertTrue(subprocess.getoutput(f"debugfs -R 'cat {name}' {path} 2>/dev/null") + "\n" == content)


class Tree(Case):
    LAYERS = [
        SYSTEM,
        tar(directory("t", 0o2750, uid=3, gid=4, xattrs={"user.old": b"1"}), directory("t/opaque"),
            entry("t/opaque/hidden"), directory("t/gone"), entry("t/gone/file"), entry("t/becomes directory"),
            directory("t/becomes file"), entry("t/becomes file/file"), symlink("t/through", "opaque"),
            entry("t/setuid", b"program", mode=0o6755, uid=100000, gid=4000000000), hard_link("t/twin", "t/setuid"),
            entry("t/ping", b"program", mode=0o755, xattrs={"security.capability": CAPABILITY}),
            entry("t/marked", xattrs={"user.small": b"\0\xff", "user.large": b"x" * 2000, "trusted.t": b"t",
                                      "system.posix_acl_access": ACL}),
            entry("t/character", kind=tarfile.CHRTYPE, devmajor=300, devminor=70000),
            entry("t/block", kind=tarfile.BLKTYPE, devmajor=8, devminor=1), entry("t/pipe", kind=tarfile.FIFOTYPE),
            symlink("t/long", "x/" * 100, uid=5), entry("t/\u00e9" + "n" * 250, mtime=5_000_000_000.25),
            entry("t/holes", bytes(20000) + random.Random(1).randbytes(70000) + bytes(20000), mtime=1)),
        tar(directory("t", 0o751, uid=6, xattrs={"user.new": b"2"}), entry("t/opaque/before"),
            entry("t/opaque/.wh..wh..opq"), entry("t/through/after"), entry("t/.wh.gone"),
            directory("t/becomes directory"), entry("t/becomes file", b"file"), entry("t/twin", b"parted")),
    ]

    def test_the_guest_sees_what_umoci_unpacks_there_as_root(self):
        layout = Layout(f"{self.scratch}/shared/layout").add(self.LAYERS)
        self.tinyvm("image", "import", "--disk-size", "64M", layout, "layers")
        image = json.loads(self.tinyvm("image", "inspect", "--json", "layers").stdout)["path"]
        check_file_system(image)
        umoci = shutil.which("umoci")
        files = re.findall(r"/\S+", subprocess.run(["ldd", umoci], capture_output=True, text=True).stdout)
        for file in umoci, *files:
            shutil.copy(file, f"{self.scratch}/shared")
        # The image is a second disk, so that nothing of init's is in it or mounted over it.
        name = self.start_sandbox("--mem", "256M", "--disk", f"{image}:ro", "--share", "shared:/opt:ro")
        theirs = self.sh(name, "/opt/ld-linux* --library-path /opt /opt/umoci raw unpack --image /opt/layout /theirs"
                               " && cd /theirs && list_tree").stdout.splitlines()
        ours = self.sh(name, "mount -r /dev/vdb /mnt && cd /mnt && list_tree").stdout.splitlines()
        self.assertEqual({line for line in ours if not line.startswith(b"./lost+found ")}, set(theirs))
        self.assertIn(b"./t/ping security.capability=" + CAPABILITY.hex().encode(), ours)
        self.assert_refused(["image", "rm", "layers"], "in use")
