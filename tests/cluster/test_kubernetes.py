"""Pods in the cluster of cluster.sh."""
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, PATIENCE, wait_until

NODES = int(os.environ.get("NODES", 0))


def sh(script, **options):
    return subprocess.check_output(["sh", "-ec", script], text=True, timeout=2 * PATIENCE, **options)


def attempt(script):
    return sh(f"({script}) 2>/dev/null || sleep 3")


def in_writer(script):
    return attempt(f"kubectl exec shop -c writer -- sh -c '{script}'")


class Cluster(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        wait_until(lambda: attempt("kubectl get nodes").count(" Ready ") == NODES, "the nodes")
        wait_until(lambda: attempt("kubectl get serviceaccount default"), "the default account")
        sh(f"kubectl label nodes --all tinyvm=true; kubectl apply -f {BUILD}/share/tinyvm/runtime-class.yaml")
        sh("kubectl apply -f -", input=Path(__file__).with_name("workloads.yaml").read_text().replace("NODES", str(NODES)))
        sh(f"kubectl wait --for condition=Ready --timeout {PATIENCE}s pod/shop pod/customer")

    def test_a_job_runs_in_a_vm_on_each_node(self):
        sh(f"kubectl wait --for condition=Complete --timeout {PATIENCE}s job/sums")
        self.assertEqual(len(set(sh("kubectl get pods -l job-name=sums -o jsonpath={..nodeName}").split())), NODES)
        self.assertEqual(sh("kubectl logs -l job-name=sums").count("42 "), NODES)
        self.assertIn(" virtiofs ", in_writer("head -1 /proc/mounts"))

    def test_another_pod_finds_the_service_by_its_name(self):
        wait_until(lambda: attempt("kubectl exec customer -- timeout 30 wget -qO- http://shop/page") == "written\n", "the service")

    def test_containers_share_the_loopback_and_have_logs_and_copies(self):
        self.assertEqual(sh("kubectl exec shop -c server -- wget -qO- 127.0.0.1:9000/page"), "private\n")
        self.assertEqual(sh("kubectl logs shop -c writer"), "logged\n")
        with tempfile.TemporaryDirectory() as here:
            sh("head -c 300000 /dev/urandom >sent; kubectl cp sent shop:/pages/copy -c writer; kubectl cp shop:pages/copy back -c server; cmp sent back", cwd=here)

    def test_port_forward_reaches_the_pods_loopback(self):
        with subprocess.Popen("kubectl port-forward shop 9001:9000".split(), stdout=subprocess.PIPE) as forwarder:
            try:
                forwarder.stdout.readline()
                self.assertEqual(sh("curl -sS http://127.0.0.1:9001/page"), "private\n")
            finally:
                forwarder.kill()

    def test_new_values_of_a_config_map_and_a_secret_arrive(self):
        self.assertEqual(in_writer("cat /settings/colour /keys/key"), "redold")
        sh("""kubectl patch configmap settings -p '{"data": {"colour": "blue"}}'; kubectl patch secret keys -p '{"stringData": {"key": "new"}}'""")
        wait_until(lambda: in_writer("cat /settings/colour /keys/key") == "bluenew", "the new values")

    def test_the_overhead_holds_a_vm_that_uses_all_its_memory(self):
        most = "dd bs=100M iflag=fullblock"
        self.assertEqual(sh(f"kubectl exec customer -- sh -c '{most} </dev/zero | {most} >/dev/null; grep oom_kill /proc/vmstat'"), "oom_kill 1\n")

    def test_a_failed_probe_restarts_its_container_alone(self):
        boot = in_writer("cat /proc/sys/kernel/random/boot_id; rm /alive")
        wait_until(lambda: attempt("sleep 3; kubectl get pod shop -o jsonpath={..restartCount}") == "0 1", "the restart")
        wait_until(lambda: in_writer("test -e /alive && cat /proc/sys/kernel/random/boot_id") == boot != "", "the same VM to have a new container")

    @classmethod
    def tearDownClass(cls):
        sh(f"kubectl delete pods --all --timeout {PATIENCE}s")
