# shellcheck shell=bash
# The paper's section 5.3: iperf3 over a TAP device with an MTU of 1500, beside the host's loopback.

# shellcheck source=bench/paper/monitors.sh
. /bench/paper/monitors.sh

HOST=10.0.2.2
mib=$(full_or_lab 8192 16)
ip tuntap add tap0 mode tap
ip address add $HOST/24 dev tap0
ip link set tap0 up
iperf3 --server --bind $HOST &>/tmp/iperf3.log &
server=$!
trap 'kill $server; ip link delete tap0' EXIT

for monitor in "${monitors[@]}"; do
	machine_line "$monitor" 512M /images/tools.img "sh /bench/bare.sh paper-net $HOST $mib" '' tap0
	take_points /out/network.tsv "$monitor" "${line[@]}"
done
take_points /out/network.tsv loopback sh /bench/guest/paper-net.sh $HOST "$mib"
report_points /out/network.tsv "iperf3, $mib MiB" Gb/s
