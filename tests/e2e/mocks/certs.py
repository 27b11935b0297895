"""Makes a throwaway CA and a server certificate."""

import subprocess
from pathlib import Path


def make(directory, names):
    """Writes ca.pem, and server.pem with its key, for all the names."""
    directory = Path(directory)

    def request(*arguments):
        subprocess.run(
            ["openssl", "req", "-x509", "-nodes", "-days", "2", "-config", "/dev/null",
             "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *arguments],
            cwd=directory, check=True, capture_output=True)

    request("-subj", "/CN=mock CA", "-keyout", "ca.key", "-out", "ca.pem",
            "-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign")
    request("-subj", "/CN=mock", "-keyout", "server.key", "-out", "server.pem",
            "-CA", "ca.pem", "-CAkey", "ca.key",
            "-addext", "subjectAltName=" + ",".join("DNS:" + name for name in names))
    with open(directory / "server.pem", "a") as certificate:
        certificate.write((directory / "server.key").read_text())
