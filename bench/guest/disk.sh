#!/bin/sh
# Runs fio on the second disk, and prints the time for each byte.
#
#   disk.sh MIB
set -e

# job NAME PATTERN BLOCK DEPTH MIB. Each moves enough for fio's whole milliseconds not to matter.
job() { printf '[%s]\nstonewall\nrw=%s\nbs=%s\niodepth=%s\nio_size=%sM\n' "$@"; }

{
	printf '[global]\nfilename=/dev/vdb\ndirect=1\nioengine=libaio\nthread\nnorandommap\ngtod_reduce=1\n'
	job '4 KiB random read, depth 1' randread 4k 1 $(($1 / 4 + 1))
	job '4 KiB random read, depth 16' randread 4k 16 "$1"
	job '4 KiB random write, depth 16' randwrite 4k 16 "$1"
	job '1 MiB sequential read, depth 4' read 1M 4 $(($1 * 8))
	job '1 MiB sequential write, depth 4' write 1M 4 $(($1 * 8))
} >/tmp/jobs
# fio aborts on the size of a cache line that Firecracker's guest reports on an emulated CPU.
mount -t tmpfs none /sys/devices/system/cpu
fio --output-format=terse --output=/tmp/terse /tmp/jobs
# Fields 6 and 9 are the KiB read and the milliseconds that took; 47 and 50 are the same for writes.
awk -F';' '{ printf "figure|fio, %s (target: less than Firecracker)|%.3f ns/byte\n", $3,
	($9 + $50) * 1e6 / (($6 + $47) * 1024) }' /tmp/terse
echo finished
