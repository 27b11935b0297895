"""Programs that make sandboxes of their own work on the default kernel, for a user who is not root."""

import os

from harness import Case

DEBIAN = os.environ["TINYVM_TEST_DEBIAN"]


class Nested(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox("--mem", "2G", "--user", "agent", "--net", "none", image=DEBIAN)

    def test_unshare(self):
        self.assertEqual(self.sh(self.name, "id -u; unshare -Ur id -u").stdout, b"1000\n0\n")

    def test_bubblewrap(self):
        script = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /home sh -c 'echo $$; ls /home'"
        self.assertEqual(self.sh(self.name, script).stdout, b"2\n")

    def test_headless_chromium_runs_a_page_with_its_sandbox_on(self):
        page = "data:text/html,<script>document.write(6*7)</script>"
        result = self.tinyvm("exec", self.name, "--", "chromium", "--headless", "--disable-gpu", "--dump-dom", page)
        self.assertIn(b"<body>42</body>", result.stdout)
