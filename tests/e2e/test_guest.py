"""Programs in the guest find a normal Linux, and the processes that run it are confined."""

import glob
import time

from harness import IMAGE, SMALL, Case


def cpu_flags(cpuinfo):
    return next(set(line.split()) for line in cpuinfo.splitlines() if line.startswith(("flags", "Features")))


class Guest(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox("--cpus", "2")

    def output(self, script, *options, **keywords):
        return self.sh(self.name, script, *options, **keywords).stdout.decode()

    def test_a_user_can_open_terminals_and_the_standard_devices(self):
        script = """set -e; open_pty; cat <(echo substituted); echo piped | cat /dev/stdin
            echo out >/dev/stdout; echo gone >/dev/null; head -qc1 /dev/zero /dev/urandom /dev/random | wc -c
            echo err >/dev/stderr"""
        result = self.sh(self.name, script, "--user", "user")
        self.assertEqual((result.stdout, result.stderr), (b"pty\nsubstituted\npiped\nout\n3\n", b"err\n"))
        terminal = self.on_terminal("exec", "--user", "user", self.name, "--", "sh", "-c",
                                    f"{script}; echo tty >/dev/tty; echo named >$(tty)")
        self.assertEqual(terminal.finish(), 0, terminal.output)
        self.assertEqual(terminal.output.split(), b"pty substituted piped out 3 err tty named".split())

    def test_the_wall_clock_is_right_from_the_boot(self):
        before = time.time()
        self.assertTrue(before - 2 <= (date := int(self.output("date +%s"))) <= time.time() + 1, (before, date))

    def test_a_user_can_write_in_tmp_and_shared_memory(self):
        self.assertEqual(self.output("touch /tmp/a /dev/shm/a && stat -c %a /tmp /dev/shm", "-u", "user"), "1777\n1777\n")

    def test_programs_run_by_name_from_the_usual_places_and_a_given_path(self):
        self.sh(self.name, """for dir in /usr/local/bin /home/user/.local/bin /opt/own; do
            mkdir -p $dir; printf '#!/bin/sh\necho $0' >$dir/where; chmod +x $dir/where; done""")
        for options, folder in (([], "/usr/local/bin"), (["-u", "user"], "/home/user/.local/bin"),
                                (["-e", "PATH=/opt/own"], "/opt/own")):
            self.assertEqual(self.tinyvm("exec", *options, self.name, "--", "where").stdout.decode(), f"{folder}/where\n")

    def test_home_user_and_directory_follow_the_user(self):
        script = "echo $HOME ${USER-none} $(pwd) $(id -u):$(id -g)"
        for options, expected in (([], "/root root /root 0:0"),
                                  (["-u", "user"], "/home/user user /home/user 1000:1000"),
                                  (["-u", "1000:tty", "-w", "/tmp"], "/home/user user /tmp 1000:5"),
                                  (["-u", "nobody"], "/nonexistent nobody / 65534:65534"),
                                  (["-u", "4321"], "/ none / 4321:0")):
            self.assertEqual(self.output(script, *options), f"{expected}\n")

    def test_only_the_terminal_type_and_the_locale_come_from_the_host_unasked(self):
        env = {**self.env, "TERM": "vt220", "LANG": "C.UTF-8", "PRIVATE": "1", "ASKED": "yes"}
        script = "echo ${TERM-none} $LANG ${PRIVATE-none} ${TINYVM_HOME-none} ${ASKED-none}"
        self.assertEqual(self.output(script, env=env), "none C.UTF-8 none none none\n")
        self.assertEqual(self.output(script, "-t", "-e", "ASKED", env=env), "vt220 C.UTF-8 none none yes\r\n")

    def test_the_kernel_has_what_development_tools_use(self):
        self.assertEqual(self.output("kernel_features", "-u", "user"), "")
        self.sh(self.name, "test -e /proc/self/io && test -c /dev/net/tun && grep -q binfmt_misc /proc/filesystems")

    def test_a_small_guest_has_a_desktops_limits(self):
        limits = self.output("cd /proc/sys; cat fs/inotify/max_user_watches fs/inotify/max_user_instances "
                             "vm/max_map_count kernel/pid_max fs/file-max; ulimit -Hn")
        for found, least in zip(map(int, limits.split()), (500000, 1000, 10**6, 4 * 10**6, 10**9, 10**6), strict=True):
            self.assertGreater(found, least)

    def test_twenty_thousand_variables_arrive_and_the_last_value_of_a_name_counts(self):
        pairs = [f"V{number}={number}" for number in range(20000)]
        config = self.make_file("many.ini", "\n".join(["[sandbox]", *(f"env = {pair}" for pair in pairs)]).encode())
        found = self.tinyvm("exec", "--config", config, "-e", "V7=again", self.name, "--", "env").stdout.decode().split()
        pairs[7] = "V7=again"
        self.assertTrue([pair for pair in found if pair.startswith("V")] == pairs)

    def test_a_command_inherits_no_signal_settings_or_descriptors(self):
        status = self.tinyvm("exec", self.name, "--", "grep", "^Sig[BI]", "/proc/self/status").stdout
        self.assertEqual(status.split(), [b"SigBlk:", b"0" * 16, b"SigIgn:", b"0" * 16])
        self.assertEqual(self.output("ls /proc/$$/fd; true").split(), ["0", "1", "2"])

    def test_the_guest_has_the_hosts_vector_instructions(self):
        with open("/proc/cpuinfo") as host:
            wanted = cpu_flags(host.read()) & {"sse4_2", "popcnt", "xsave", "avx", "avx2", "asimd", "sve", "sve2"}
        self.assertEqual(wanted - cpu_flags(self.output("cat /proc/cpuinfo")), set())

    def test_every_thread_of_the_monitor_is_under_a_seccomp_filter_of_its_own(self):
        def filters(path):
            with open(path) as status:
                fields = dict(line.split(":", 1) for line in status)
            return int(fields["Seccomp_filters"])

        pids = self.inspect(self.name)["pids"]
        threads = glob.glob(f"/proc/{pids['monitor']}/task/*/status")
        self.assertGreaterEqual(len(threads), 3)
        inherited = filters("/proc/self/status")
        for thread in threads:
            try:
                self.assertGreater(filters(thread), inherited, thread)
            except (FileNotFoundError, ProcessLookupError):
                pass  # io_uring's workers come and go


class Randomness(Case):
    def test_the_first_command_gets_fresh_random_bytes_without_the_cpus_help(self):
        run = ("run", *SMALL, "--cmdline", "random.trust_cpu=off", IMAGE, "--", "random_now")
        self.assertNotEqual(self.tinyvm(*run).stdout, self.tinyvm(*run).stdout)
