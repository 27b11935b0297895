"""Kernels of a few 32-bit x86 instructions, for states that Linux does not reach on request."""

import struct

LOAD_ADDRESS = 0x100000
PVH_ENTRY_NOTE = 18

# sti; hlt; jmp back. With interrupts on it counts as idle, not as halted.
IDLE = b"\xfb\xf4\xeb\xfc"
# cli; hlt
HALT = b"\xfa\xf4"
# lidt of the zeros at address 0x200000; ud2
TRIPLE_FAULT = b"\x0f\x01\x1d\x00\x00\x20\x00\x0f\x0b"
# movb $123, 0xc0000000
BOOT_MARKER = b"\xc6\x05\x00\x00\x00\xc0\x7b"


def say(text):
    """mov $0x3f8, %dx; then for each byte: mov $byte, %al; out %al, %dx"""
    return b"\x66\xba\xf8\x03" + b"".join(b"\xb0%c\xee" % byte for byte in text)


def kernel(code, machine=62):
    """An ELF file that starts the code through PVH."""
    note = struct.pack("<III4sI", 4, 4, PVH_ENTRY_NOTE, b"Xen", LOAD_ADDRESS)
    note_at = 64 + 2 * 56
    header = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, machine, 1, LOAD_ADDRESS, 64, 0, 0, 64, 56, 2)

    def segment(kind, offset, address, data):
        return struct.pack("<II6Q", kind, 7, offset, address, address, len(data), len(data), 1)

    return header + segment(4, note_at, 0, note) + segment(1, note_at + len(note), LOAD_ADDRESS, code) + note + code
