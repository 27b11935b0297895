"""libtinyvm, driven by the programs host/embed_*.c, and the examples."""

import os
import re
import subprocess
from pathlib import Path

from harness import BUILD, IMAGE, PATIENCE, Case, is_alive, scaled, wait_until
from private_host import PrivateHost

SETTINGS = ("image", IMAGE, "mem", "128M", "kernel", "min", "start", "cold", "boot-timeout", f"{10 * PATIENCE}s")
# Allocators keep a little. A leak of 16 bytes a command is more than this at the full count.
SLACK_KIB = 64


def status_of(pid):
    return dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines() if ":\t" in line)


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def own_memory_kib(smaps, guest_kib=128 << 10):
    """Anonymous memory, apart from the guest's."""
    sizes = re.findall(r"(?ms)^Size: +(\d+).*?^Anonymous: +(\d+)", smaps)
    return sum(int(used) for size, used in sizes if int(size) < guest_kib)


class Library(Case):
    def embed(self, program, *args, last=(), **options):
        process = subprocess.Popen([f"{BUILD}/tests/host/embed_{program}", *map(str, args), *SETTINGS, *last],
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
                                   env=self.env, cwd=self.scratch, **options)
        self.addCleanup(self.remove_sandboxes)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def hear(self, process):
        return process.stdout.readline().strip() or self.fail(process.communicate()[1] + f"status {process.returncode}")

    def step(self, process):
        print(file=process.stdin, flush=True)
        return self.hear(process)

    def assert_succeeds(self, process):
        self.assertEqual((process.communicate(), process.returncode), (("", ""), 0))

    def test_the_library_does_what_the_command_does_and_leaves_its_process_as_it_was(self):
        process = self.embed("tour", "name", "tour")

        def footprint():
            status = status_of(process.pid)
            return descriptors(process.pid), [status[key] for key in ("SigCgt", "SigIgn", "SigBlk", "Threads", "Umask")]

        self.hear(process)
        before = footprint()
        self.assertEqual(self.step(process), "after")
        self.assertEqual(footprint(), before)
        self.assert_succeeds(process)

    def test_one_process_drives_many_sandboxes_at_once(self):
        self.assert_succeeds(self.embed("crowd", scaled(4, 32), 2))
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def test_one_sandbox_serves_64_commands_at_once(self):
        self.assert_succeeds(self.embed("crowd", 1, 64))

    def test_descriptors_and_memory_are_back_at_their_level_after_many_commands(self):
        # Confined processes show their insides only to the owner of their user namespace.
        host = PrivateHost("")
        self.addCleanup(host.close)
        process = self.embed("churn", scaled(20, 100), scaled(100, 5000), preexec_fn=host.enter)
        self.hear(process)
        (name,) = self.tinyvm("ls", "-q").stdout.decode().split()
        pids = {"embedder": process.pid, **self.inspect(name)["pids"]}

        def held():
            in_guest = self.sh(name, "ls /proc/1/fd | wc -l; grep -c . /proc/1/maps; pidof cat | wc -w").stdout
            return in_guest, {who: descriptors(pid) for who, pid in pids.items()}

        def memory_kib(line):
            return {"heap": int(line.split()[1]) >> 10,
                    "init": own_memory_kib(self.sh(name, "cat /proc/1/smaps").stdout.decode()),
                    **{who: own_memory_kib(Path(f"/proc/{pid}/smaps").read_text()) for who, pid in pids.items()}}

        def come_to_rest():
            in_guest, on_host = held()
            return in_guest.split()[0] == guest_start.split()[0] and in_guest.split()[2] == b"0" and \
                all(on_host[who] <= host_start[who] for who in pids)

        guest_start, host_start = held()
        levels = []
        for _ in "warm-up", "measured":
            line = self.step(process)
            wait_until(come_to_rest, f"descriptors to return to {guest_start} and {host_start}")
            levels.append(memory_kib(line))
        self.assertEqual({who: (levels[0][who], kib) for who, kib in levels[1].items()
                          if kib > levels[0][who] + SLACK_KIB}, {})
        self.assert_succeeds(process)

    def test_a_sandbox_dies_with_its_owner_though_the_owner_has_children(self):
        process = self.embed("owner")
        pids = self.inspect(self.hear(process))["pids"].values()
        self.assertEqual(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text(), "")
        self.step(process)
        process.kill()
        wait_until(lambda: not any(map(is_alive, pids)), "the sandbox to end")
        self.assertEqual(os.listdir(f"{self.home}/sandboxes"), [])

    def test_closing_its_handle_stops_a_named_sandbox_in_order(self):
        process = self.embed("owner", "name", "owned")
        self.hear(process)
        self.step(process)
        self.assertEqual(self.step(process), "closed")
        self.tinyvm("wait", "owned")
        wait_until(lambda: self.inspect("owned")["state"] == "stopped", "it to stop")
        self.tinyvm("start", "owned")
        self.assertEqual(self.sh("owned", "cat /file").stdout, b"unsynced\n")

    def test_a_detached_sandbox_boots_without_its_handle_and_a_restart_keeps_the_descriptor(self):
        self.assert_succeeds(self.embed("restarts", "kernel", "min"))

    def test_files_of_the_guest_can_be_read_written_listed_and_watched_and_its_ports_reached(self):
        self.assert_succeeds(self.embed("files", last=("kernel", "default")))

    def test_slow_calls_and_the_log_can_be_awaited_in_an_event_loop(self):
        self.assert_succeeds(self.embed("tasks", "name", "awaited"))

    def test_a_detached_sandbox_outlives_its_owner(self):
        process = self.embed("owner", "detach", "true", start_new_session=True)
        name = self.hear(process)
        os.killpg(process.pid, 9)
        process.wait()
        self.assertEqual(self.sh(name, "cat /file").stdout, b"unsynced\n")


class Examples(Case):
    def example(self, name, *args, **options):
        result = subprocess.run([f"{BUILD}/examples/{name}", *args], env=self.env, capture_output=True, text=True,
                                timeout=PATIENCE, **options)
        return result.stdout, result.stderr, result.returncode

    def test_the_smallest_program_runs_a_command(self):
        self.assertEqual(self.example("smallest", "sh", "-c", "uname; exit 3"), ("Linux\n", "", 3))

    def test_the_pool_gives_each_job_a_fresh_sandbox_and_outlives_one_that_is_wrecked(self):
        jobs = "poweroff -f\n" + "".join(f"echo {job} >>/seen; cat /seen; exit {job}\n" for job in (2, 3))
        output, errors, status = self.example("pool", "2", *SETTINGS, input=jobs)
        self.assertEqual((errors, status), ("", 0))
        self.assertCountEqual(output.split("job ")[1:],
                              ["1: the guest powered off or halted\n", "2: exit 2\n2\n", "3: exit 3\n3\n"])
        wait_until(lambda: not self.tinyvm("ls", "-q").stdout, "the spare sandboxes to end")
