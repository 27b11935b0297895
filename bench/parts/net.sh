# shellcheck shell=bash
# iperf3 both ways over libslirp, and a command's output over vsock.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

# tinyvm-net refuses private, reserved and on-link addresses, so the server has a public one behind
# a gateway. Both namespaces are the benchmark's own, and neither has a way out.
SERVER=11.0.0.1

start_server() {
	unshare --net sleep 1d &
	holder=$!
	until [ "$(readlink "/proc/$holder/ns/net")" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
	ip link add near type veth peer name far netns $holder
	ip address add 10.99.0.1/24 dev near
	ip link set near up
	nsenter --net="/proc/$holder/ns/net" ip -batch - <<-END
		link set lo up
		address add $SERVER/32 dev lo
		address add 10.99.0.2/24 dev far
		link set far up
	END
	ip route add $SERVER/32 via 10.99.0.2
	nsenter --net="/proc/$holder/ns/net" iperf3 --server --bind $SERVER &>/tmp/iperf3.log &
	server=$!
	trap 'kill $server $holder' EXIT
}

# Into a reader, as the TCP stream goes into the server.
measure_output() {
	tinyvm run --start cold --detach --rm --name output --mem 512M /images/tools.img >/dev/null
	RUNS=$(((RUNS + 2) / 3)) timed output --no-phases --command \
		"bash -o pipefail -c 'tinyvm exec output -- bench-flood $((MIB * 2)) | dd of=/dev/null bs=128k'" \
		--label 'tinyvm exec'
	tinyvm kill output
	figure "A command's output (target: half of tinyvm's iperf3 from the guest)" 'tinyvm, over vsock' \
		"$(jq -r --argjson mib $((MIB * 2)) '.series[0].measures.exit_ns.median / $mib / 1048.576 | round / 1000' \
			/out/output.json) ns/byte"
}

start_server
guest_figures tinyvm tinyvm run --start cold --mem 512M /images/tools.img -- sh /bench/net.sh $SERVER "$MIB"
if have qemu-system-x86_64; then
	DRAIN=1 qemu_line qemu-system-x86_64 "$KERNELS/default/vmlinux" 512M /images/tools.img \
		"sh /bench/bare.sh net $SERVER $MIB" "${QEMU_NET[@]}"
	guest_figures 'QEMU microvm' "${line[@]}"
fi
measure_output
