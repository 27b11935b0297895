"""The containers of a pod, marked as containerd marks them."""
from pathlib import Path

from bundles import Bundles, bind, leftovers, sh
from harness import wait_until

CRI = "io.kubernetes.cri."


class Pod(Bundles):
    def setUp(self):
        self.namespace, changes = self.network()
        self.detach("pod", "sleep 1d", {**changes, "hostname": "together", "annotations": {
            CRI + "container-type": "sandbox", CRI + "sandbox-memory": str(200 << 20)}})

    def member(self, *joined):
        pid = self.describe("pod")["pid"]
        namespaces = [{"type": kind, "path": f"/proc/{pid}/ns/{kind}" if kind in ("network", "ipc", "uts", *joined) else ""}
                      for kind in ("pid", "network", "ipc", "uts", "mount")]
        return {"linux.namespaces": namespaces, "annotations": {CRI + "container-type": "container", CRI + "sandbox-id": "pod"}}

    def test_its_containers_share_one_vm_its_loopback_and_its_volumes(self):
        volume = self.scratch / "shared"
        volume.mkdir()
        mounts = [bind(volume, "/v")]
        self.detach("server", "mkfifo /v/pipe; cat /v/pipe >/page; httpd -f -p 127.0.0.1:80 -h /", self.member(), mounts)
        wait_until((volume / "pipe").exists, "the pipe")
        self.assertEqual(self.run_script("echo $$ $(hostname) >/v/pipe; until wget -qO- 127.0.0.1/page; do sleep 1; done", self.member(), mounts),
                         "1 together\n")
        self.assertEqual(leftovers().count("tinyvm-monitor"), 1)
        self.assertEqual(sh(f"ip netns exec {self.namespace} curl --noproxy '*' -sS http://127.0.0.1/page"), "1 together\n")
        self.assertIn("sleep 1d", self.run_script("cat /proc/1/cmdline", self.member("pid")).replace("\0", " "))
        self.assertGreater(int(self.run_script("grep MemAvailable /proc/meminfo", self.member()).split()[1]), 200 << 10)

    def test_one_is_paused_killed_and_replaced_alone_and_all_end_with_the_pod(self):
        self.detach("steady", "sleep 1d", self.member())
        for _ in range(2):
            self.detach("changing", "sleep 1d & sleep 1d", self.member())
            self.runtime("pause", "changing")
            self.assertEqual(self.inside("steady", "echo awake"), "awake\n")
            self.runtime("kill", "changing", "KILL")
            self.await_stop("changing")
            self.runtime("delete", "changing")
            self.assertNotIn("changing", Path(f"/proc/{self.describe('pod')['pid']}/mounts").read_text())
        self.runtime("kill", "pod", "KILL")
        self.await_stop("steady")
        self.assertIn("not running", self.run_script("true", self.member(), status=1))

    def test_a_volume_that_the_host_swaps_as_the_kubelet_does_arrives(self):
        volume = self.scratch / "settings"
        sh(f"mkdir -p {volume}/old; cd {volume}; echo 1 >old/key; ln -s old ..data; ln -s ..data/key key")
        self.detach("reader", "sleep 1d", self.member(), [bind(volume, "/v", "ro")])
        self.assertEqual(self.inside("reader", "cat /v/key"), "1\n")
        sh(f"cd {volume}; mkdir new; echo 2 >new/key; ln -s new next; mv -T next ..data; rm -r old")
        wait_until(lambda: self.inside("reader", "cat /v/key || true") == "2\n", "the new value")
