"""E2B's own SDKs, unchanged, against `tinyvm serve`."""
import os
import subprocess
from pathlib import Path

from harness import PATIENCE
from served import Served

HERE = Path(__file__).parent
FEATURES = "commands background terminal files watching pausing snapshots network ending".split()


class Tour:
    def check(self, argv, **variables):
        result = subprocess.run([*argv, str(PATIENCE)], env={**self.env, **self.variables, **variables}, text=True,
                                cwd=os.environ["TINYVM_TEST_CLIENTS"], capture_output=True, timeout=3 * PATIENCE)
        self.assertEqual(result.stdout.split(), FEATURES, f"{result.stderr}\n{self.logged()[-1500:]}")

    def check_python(self, folder):
        self.check(["python3", HERE / "e2b_tour.py"], PYTHONPATH=f"{os.environ['TINYVM_TEST_CLIENTS']}/{folder}")


class Python(Tour, Served):
    def test_the_current_one(self):
        self.check_python("python")


class OlderPython(Tour, Served):
    def test_the_one_that_the_openai_agents_sdk_pins(self):
        self.check_python("older-python")


class JavaScript(Tour, Served):
    def test_the_current_one(self):
        self.check([os.environ["TINYVM_TEST_NODE"], "--input-type=module", "-e", (HERE / "e2b_tour.mjs").read_text()])
