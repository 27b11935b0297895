"""Runs end-to-end tests: main.py FOLDER [--claims DIR] [--passed FILE] [PATTERN...].

Runners that are given the same --claims folder share out the modules between them.
Tests that the --passed file names are counted, and not run again.
"""

import argparse
import faulthandler
import os
import re
import sys
import time
import traceback
import unittest
from pathlib import Path

# A test that hangs outside the harness's own waits still ends the run.
TEST_LIMIT = 7200 if os.environ.get("TINYVM_SOAK") else 1500


class Report(unittest.TestResult):
    passed = failed = 0
    started = 0.0

    def startTest(self, test):
        super().startTest(test)
        self.started = time.monotonic()
        faulthandler.dump_traceback_later(TEST_LIMIT, exit=True)

    def addSuccess(self, test):
        self.passed += 1
        print(f"ok   {test.id()} ({time.monotonic() - self.started:.1f} s)", flush=True)

    def fail(self, test, text):
        self.failed += 1
        print(f"FAIL {test.id()}\n{text}", flush=True)

    def addError(self, test, err):
        self.fail(test, self._exc_info_to_string(err, test))

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(subtest, err)

    def addSkip(self, test, reason):
        self.fail(test, f"tests may not be skipped: {reason}")

    def addExpectedFailure(self, test, err):
        self.addError(test, err)


def claim(claims, module):
    try:
        if claims:
            os.mkdir(f"{claims}/{module}")
        return True
    except FileExistsError:
        return False


def may_match(path, patterns):
    """Saves importing a module that has none of the wanted tests."""
    text = path.stem + path.read_text()
    return not patterns or any(all(part in text for part in re.split(r"[.*]", pattern)) for pattern in patterns)


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def run_module(suite, report, passed_before):
    remaining = unittest.TestSuite()
    for test in each_test(suite):
        if test.id() in passed_before:
            report.passed += 1
            print(f"ok   {test.id()} (before the interruption)", flush=True)
        else:
            remaining.addTest(test)
    remaining.run(report)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--claims")
    parser.add_argument("--passed", type=Path, default=os.devnull)
    parser.add_argument("patterns", nargs="*", help="parts of module.Class.test names")
    args = parser.parse_intermixed_args()
    sys.path.insert(0, str(args.folder))
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in args.patterns] or None
    passed_before = set(args.passed.read_text().split())
    passed = failed = 0
    # The longest first, so that runners finish together.
    for path in sorted(args.folder.glob("test_*.py"), key=lambda path: -path.stat().st_size):
        if not may_match(path, args.patterns) or not claim(args.claims, path.stem):
            continue
        report = Report()
        try:
            run_module(loader.loadTestsFromName(path.stem), report, passed_before)
        except Exception:
            report.failed += 1
            print(f"FAIL {path.stem}\n{traceback.format_exc()}", flush=True)
        print(f"done {path.stem}: {report.passed} passed, {report.failed} failed", flush=True)
        passed += report.passed
        failed += report.failed
    print(f"{args.folder.name}: {passed} passed, {failed} failed", flush=True)
    return 1 if failed or not (passed or args.claims) else 0


if __name__ == "__main__":
    sys.exit(main())
