"""Reads and rewrites a saved machine's files, going by docs/formats.md alone."""

import ctypes
import os
import struct

PAGE = 4096
MACHINE, MEMORY, CPUS, DEVICE = 1, 2, 3, 4

xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
xxh3.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
xxh3.restype = ctypes.c_uint64


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, data):
    with open(path, "wb") as file:
        file.write(data)


def file_hash(data):
    pages = ((at, data[at:at + PAGE]) for at in range(0, len(data), PAGE))
    return f"{sum(xxh3(page, len(page), at) for at, page in pages if any(page)) % 2**64:016x}"


def read_manifest(folder):
    """The entries as [kind, key, value], without the hash."""
    words = read(f"{folder}/manifest")[16:].decode().split("\0")
    return [[key[0], key[1:], value] for key, value in zip(words[::2], words[1::2]) if key[1:] != "hash"]


def change_manifest(folder, **changes):
    """Gives keys new values, and the manifest the hash that then fits it. "_" in a key is "."."""
    changes = {key.replace("_", "."): value for key, value in changes.items()}
    body = "".join(f"{kind}{key}\0{changes.pop(key, value)}\0" for kind, key, value in read_manifest(folder)).encode()
    assert not changes, changes
    body += f"thash\0{xxh3(body, len(body), 0):016x}\0".encode()
    write(f"{folder}/manifest", b"TVMSTATE" + struct.pack("<II", 1, len(body)) + body)


def replace_state(folder, state):
    """As if the machine had been saved so."""
    write(f"{folder}/state", state)
    change_manifest(folder, size_state=len(state), hash_state=file_hash(state))


def section_at(state, wanted):
    """Where the payload of the first section of a type starts."""
    at = 12
    while (header := struct.unpack_from("<IH", state, at))[1] != wanted:
        at += 8 + header[0]
    return at + 8


def cpuid_at(state, leaf):
    """Where EAX of an x86-64 CPUID leaf of the first vCPU is. EBX, ECX and EDX follow."""
    at = section_at(state, CPUS) + 24
    while struct.unpack_from("<I", state, at)[0] != leaf:
        at += 40
    return at + 12


def patched(data, at, new):
    return data[:at] + new + data[at + len(new):]


def stored_bytes(path):
    return os.stat(path).st_blocks * 512
