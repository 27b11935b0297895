#!/bin/sh
# Runs fio on the second disk: the rate at depth 32, and the 99th percentile's latency at depth 1.
#
#   paper-disk.sh MIB
set -e

{
	printf '[global]\nfilename=/dev/vdb\ndirect=1\nioengine=libaio\nthread\nnorandommap\nlat_percentiles=1\nclat_percentiles=0\npercentile_list=99\n'
	for kib in 4 128; do
		# Large blocks move more, so that there are enough of them.
		mib=$((kib == 4 ? $1 : $1 * 8))
		for way in read write; do
			printf '[%s]\nstonewall\nrw=rand%s\nbs=%sk\niodepth=%s\nio_size=%sM\n' \
				"rate ${kib}k $way" $way $kib 32 "$mib" "p99 ${kib}k $way" $way $kib 1 $((mib / 4))
		done
	done
} >/tmp/jobs
# fio aborts on the size of a cache line that Firecracker's guest reports on an emulated CPU.
mount -t tmpfs none /sys/devices/system/cpu
fio --output-format=terse --output=/tmp/terse /tmp/jobs
# Fields 7 and 18 are the KiB/s and the first percentile of reads; 48 and 59 are those of writes.
awk -F';' '{ sub(/.*=/, "", $18); sub(/.*=/, "", $59)
	printf "point|%s|%.0f\n", $3, $3 ~ /^rate/ ? ($7 + $48) * 1.024 / 1000 : $18 + $59 }' /tmp/terse
echo finished
