"""PostgreSQL, Redis and nginx start from their images' defaults, serve, and stop in order."""

import os
import socket
import urllib.request

from harness import PATIENCE, Case, wait_until

IMAGES = os.environ["TINYVM_TEST_SERVERS"]


class Servers(Case):
    def start(self, name, guest_port, ready, *options):
        """Returns the host's port."""
        self.addCleanup(self.remove_sandboxes)
        self.start_sandbox("--name", name, "--mem", "512M", "-p", f"0:{guest_port}", *options, image=f"{IMAGES}/{name}")
        self.await_log(name, ready)
        return int(self.inspect(name)["ports"][0].split()[0].rpartition(":")[2])

    def log(self, name):
        return self.tinyvm("logs", name).stdout.decode()

    def await_log(self, name, text):
        def has_come():
            self.assertNotRegex(log := self.log(name), r"= exit [1-9]")
            return text in log

        wait_until(has_come, text)

    def test_postgresql_keeps_its_rows_and_stops_with_a_client_connected(self):
        ready = "ready to accept connections"
        self.start("postgres", 5432, ready, "-e", "POSTGRES_PASSWORD=made-up")
        psql = ("exec", "-e", "PGPASSWORD=made-up", "postgres", "--", "psql", "-qAt", "-h", "localhost", "-U", "postgres")
        self.tinyvm(*psql, "-c", "create table t as select generate_series(1, 1000) n")
        # On TERM the server would wait for this one.
        client = self.spawn(*psql)
        client.stdin.write(b"select 1;\n")
        client.stdin.flush()
        self.assertEqual(client.stdout.readline(), b"1\n")
        self.tinyvm("stop", "--grace", "10m", "postgres")
        self.assertRegex(self.log("postgres"), r"(?s)fast shutdown request.*database system is shut down.*= exit 0")
        self.tinyvm("start", "postgres")
        self.tinyvm("exec", "-d", "postgres", "--", "docker-entrypoint.sh", "postgres")
        wait_until(lambda: self.log("postgres").count(ready) == 2, "the second start")
        self.assertEqual(self.tinyvm(*psql, "-c", "select sum(n) from t").stdout, b"500500\n")
        self.assertNotIn("recovery", self.log("postgres"))

    def test_redis_answers_as_process_1_and_saves_at_a_stop(self):
        port = self.start("redis", 6379, "Ready to accept connections", "--pid1")
        with socket.create_connection(("localhost", port), PATIENCE) as client:
            client.sendall(b"SET greeting kept-in-the-dump\r\n")
            self.assertEqual(client.recv(100), b"+OK\r\n")
        self.tinyvm("stop", "--grace", "10m", "redis")
        self.assertRegex(self.log("redis"), r"pid=1,")
        self.assertNotIn("WARNING", self.log("redis"))
        self.assertIn(b"kept-in-the-dump", self.tinyvm("cp", "redis:/data/dump.rdb", "/dev/stdout").stdout)

    def test_nginx_serves_logs_to_stdout_and_quits_gracefully(self):
        port = self.start("nginx", 80, "$ docker-entrypoint.sh nginx")
        self.sh("nginx", "until [ -s /run/nginx.pid ]; do sleep 0.2; done")
        with urllib.request.urlopen(f"http://localhost:{port}/?asked", timeout=PATIENCE) as page:
            self.assertIn(b"Welcome to nginx", page.read())
        self.await_log("nginx", "GET /?asked")
        self.tinyvm("stop", "--grace", "10m", "nginx")
        self.tinyvm("wait", "nginx")
