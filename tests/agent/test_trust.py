"""Real clients, with no settings of their own, trust the sandbox's CA and a company's."""

import base64

from debian import DEBIAN, KEY, PATIENT, ROOMY, DebianCase
from world import PROXIED

PYTHON = """
import os, urllib.request
for host in "api.test", "other.test":
    request = urllib.request.Request("https://" + host, headers={"key": os.environ["KEY"]})
    print(urllib.request.urlopen(request).read().decode(), end="")
"""

NODE = """
const get = host => new Promise(done => require("https").get({host, headers: {key: process.env.KEY}},
    response => response.on("data", data => process.stdout.write(data)).on("end", done)));
get("api.test").then(() => get("other.test"));
"""


class Trust(DebianCase):
    """api.test has a secret, so its certificate is the sandbox's. other.test shows the company's."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox(*ROOMY, *PATIENT, "--allow", "*.test", "--secret", "KEY@api.test",
                                     "--ca", cls.world.ca, image=DEBIAN, env={**cls.env, **PROXIED, "KEY": KEY})

    def check_both_hosts(self, output):
        self.assertEqual(output, "hello from api.test\nhello from other.test\n")
        self.assertEqual([request["headers"]["key"] == KEY for request in self.world.https.requests()], [True, False])
        self.assertEqual([request["path"] for request in self.world.proxy.requests()],
                         ["api.test:443", "other.test:443"])

    def test_curl(self):
        self.check_both_hosts(self.bash('curl -sS -H "key: $KEY" https://api.test https://other.test'))

    def test_curl_under_sudo_after_the_bundle_is_made_anew(self):
        self.check_both_hosts(self.bash("""sudo update-ca-certificates >/dev/null
                                           sudo curl -sS -H "key: $KEY" https://api.test https://other.test"""))

    def test_python(self):
        self.check_both_hosts(self.run_program("python3", PYTHON))

    def test_node(self):
        self.check_both_hosts(self.run_program("node", NODE))

    def test_git_sends_a_secret_as_its_password(self):
        self.bash('git ls-remote "https://me:$KEY@api.test/private/r"; git ls-remote https://me:pw@other.test/private/r')
        sent = {request["headers"]["host"]: request["headers"].get("authorization")
                for request in self.world.https.requests()}
        self.assertEqual({host: base64.b64decode(value.split()[1]).decode() for host, value in sent.items()},
                         {"api.test": f"me:{KEY}", "other.test": "me:pw"})
