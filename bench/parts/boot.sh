# shellcheck shell=bash
# The whole run of `true`, against every peer.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

image=/images/boot.img
rivals=()
enlist_qemu 'QEMU microvm, no network' default 128M $image
enlist 'QEMU microvm' qemu_line qemu-system-x86_64 "$KERNELS/default/vmlinux" 128M $image '' "${QEMU_NET[@]}"
enlist 'kvmtool, no disk or network' kvmtool_line "$KERNELS/default" 128M
enlist 'Firecracker, no network' firecracker_line default 128M $image
enlist 'microsandbox, no network' microsandbox_line 128M $image

timed boot --label 'tinyvm, 128 MiB' --mem 128M --versus '--mem 1G' --label 'tinyvm, default 1 GiB' \
	"${rivals[@]}" $image
medians boot exit_ns 'Spawn to exit of true, 128 MiB (target: 40 ms, and 150 ms at the default shape)'
medians boot first_instruction_ns 'Spawn to the first guest instruction'
medians boot last_process_gone_ns 'Spawn to the last process gone'
hardware_costs boot 'The cost of a cold start on hardware'
