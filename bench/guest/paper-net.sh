#!/bin/sh
# Runs iperf3 each way, with one stream and with ten, and prints what the receiver got in Gb/s.
#
#   paper-net.sh SERVER MIB
set -e

for streams in 1 10; do
	for way in RX TX; do
		# The server listens anew after each client.
		sleep 1
		[ $way = RX ] && reverse=--reverse || reverse=
		iperf3 --format k --client "$1" --bytes "$2M" --parallel $streams ${reverse:+"$reverse"} >/tmp/iperf3 ||
			{ cat /tmp/iperf3 && exit 1; }
		awk -v title="$streams $way" '$NF == "receiver" { rate = $(NF - 2) }
			END { printf "point|%s|%.2f\n", title, rate / 1e6 }' /tmp/iperf3
	done
done
# A guest that went at once would leave the server waiting for the end of its connection.
sleep 1
echo finished
