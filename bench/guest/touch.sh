#!/bin/sh
# Times the first use of 1 GiB of memory.
set -e

now_ms() { awk '/^now at/ { printf "%d", $3 / 1e6; exit }' /proc/timer_list; }

started=$(now_ms)
dd if=/dev/zero of=/dev/shm/big bs=1M count=1024 status=none
echo "figure|Touching 1 GiB in a new guest (target: warm within 3% of cold)|$(($(now_ms) - started)) ms"
echo finished
