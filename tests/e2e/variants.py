"""Installs tinyvm with some of its programs replaced by those that tests/variants builds."""

import os
from pathlib import Path

from harness import BUILD

VARIANTS = Path(BUILD, "tests/host")


def install(case, replacements):
    """Points the case at a new prefix, and returns the folder of its programs."""
    prefix = Path(case.scratch, "prefix")
    programs = prefix / "libexec/tinyvm"
    programs.mkdir(parents=True)
    (prefix / "share").symlink_to(f"{BUILD}/share")
    for name in os.listdir(f"{BUILD}/libexec/tinyvm"):
        (programs / name).symlink_to(replacements.get(name, f"{BUILD}/libexec/tinyvm/{name}"))
    case.env["TINYVM_PREFIX"] = str(prefix)
    return programs
