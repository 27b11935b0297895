#!/bin/sh
# Runs iperf3 each way, and prints the time for each byte that the receiver got.
#
#   net.sh SERVER MIB
set -e

# stream TITLE OPTION...
stream() {
	title=$1
	shift
	iperf3 --format k "$@" >/tmp/iperf3 || { cat /tmp/iperf3 && exit 1; }
	awk -v title="$title" '$NF == "receiver" { printf \
		"figure|iperf3, %s (target: no more than QEMU)|%.3f ns/byte\n", title, 8e6 / $(NF - 2) }' /tmp/iperf3
	# The server listens anew after each client.
	sleep 1
}

sleep 1
stream 'from the guest' --client "$1" --bytes "$(($2 * 2))M"
stream 'to the guest' --client "$1" --bytes "$(($2 * 2))M" --reverse
echo finished
