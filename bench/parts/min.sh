# shellcheck shell=bash
# The min kernel.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

rivals=()
# This kernel takes its interrupts from the PIC.
enlist_qemu 'QEMU microvm, no network' min 128M /images/boot.img -M pic=on
enlist 'Firecracker, no network' firecracker_line min 128M /images/boot.img
timed min --kernel min --mem 128M "${rivals[@]}" /images/boot.img
medians min init_ns 'min kernel: spawn to init (target: 20 ms)'
medians min exit_ns 'min kernel: spawn to exit of true'
hardware_costs min 'min kernel: the cost of a cold start on hardware'
