"""Every program and library for the host was built with the compiler's and the linker's defences."""

import re
import subprocess
import unittest
from pathlib import Path

from harness import BUILD

FOR_THE_HOST = ("bin/tinyvm", "libexec/tinyvm/tinyvm-*", "lib/libtinyvm.so")
COMPILER_FLAGS = "-fstack-protector-strong", "-fstack-clash-protection"
ZEROED_LOCALS, ZEROED_LOCALS_SINCE = "-ftrivial-auto-var-init=zero", {"GNU C17": 12, "clang version": 16}


def readelf(path, *options):
    return subprocess.run(["readelf", "--wide", *options, path], check=True, capture_output=True).stdout.decode("latin-1")


class Hardening(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.programs = [path for pattern in FOR_THE_HOST for path in Path(BUILD).glob(pattern)
                        if path.read_bytes().startswith(b"\x7fELF")]
        assert len(cls.programs) >= 7, cls.programs

    def test_each_can_be_moved_and_has_no_writable_code_or_relocations(self):
        for path in self.programs:
            facts = readelf(path, "--file-header", "--program-headers", "--dynamic")
            for wanted in r"Type: +DYN", "GNU_RELRO", r"\(FLAGS\).*BIND_NOW", r"GNU_STACK.* RW +0x":
                self.assertRegex(facts, wanted, path)
            self.assertNotRegex(facts, "TEXTREL| RWE ", path)

    def test_every_source_file_in_each_was_compiled_with_the_flags(self):
        for path in self.programs:
            producers = set(re.findall(r"(GNU C17|clang version) (\d+)(.*)", readelf(path, "--string-dump=.debug_str")))
            self.assertTrue(producers, path)
            for compiler, version, flags in producers:
                wanted = {*COMPILER_FLAGS, *[ZEROED_LOCALS] * (int(version) >= ZEROED_LOCALS_SINCE[compiler])}
                self.assertEqual(wanted - set(flags.split()), set(), path)

    def test_each_calls_the_c_librarys_checked_functions(self):
        for path in self.programs:
            self.assertRegex(readelf(path, "--syms"), r"__vsnprintf_chk", path)
