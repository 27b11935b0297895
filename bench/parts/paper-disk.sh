# shellcheck shell=bash
# The paper's section 5.3: fio's random reads and writes, on a disk that is a file in memory.

# shellcheck source=bench/paper/monitors.sh
. /bench/paper/monitors.sh

mib=$(full_or_lab 2048 8)
dd if=/dev/zero of=/tmp/disk.raw bs=1M count="$mib" 2>/dev/null
for monitor in "${monitors[@]}"; do
	machine_line "$monitor" 512M /images/tools.img "sh /bench/bare.sh paper-disk $mib" /tmp/disk.raw
	take_points /tmp/disk.tsv "$monitor" "${line[@]}"
done
rm /tmp/disk.raw
sed -n 's/\trate /\t/p' /tmp/disk.tsv >/out/disk-throughput.tsv
sed -n 's/\tp99 /\t/p' /tmp/disk.tsv >/out/disk-latency.tsv
report_points /out/disk-throughput.tsv "fio at depth 32, $mib MiB" MB/s
report_points /out/disk-latency.tsv 'fio at depth 1, the 99th percentile' us
