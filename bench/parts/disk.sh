# shellcheck shell=bash
# fio on a raw disk that is a file in memory, so that all of the time is the CPU's.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

dd if=/dev/zero of=/tmp/disk.raw bs=1M count="$MIB" 2>/dev/null
guest_figures tinyvm tinyvm run --start cold --mem 512M --disk /tmp/disk.raw /images/tools.img -- sh /bench/disk.sh "$MIB"
for aio in threads io_uring; do
	have qemu-system-x86_64 || break
	DRAIN=1 qemu_line "$(lean_qemu)" "$KERNELS/default/vmlinux" 512M /images/tools.img \
		"sh /bench/bare.sh disk $MIB" \
		-drive "id=data,if=none,format=raw,aio=$aio,file=/tmp/disk.raw" -device virtio-blk-device,drive=data
	guest_figures "QEMU microvm, aio=$aio" "${line[@]}"
done
for engine in Sync Async; do
	have firecracker || break
	DRAIN=1 firecracker_line default 512M /images/tools.img "sh /bench/bare.sh disk $MIB" /tmp/disk.raw $engine
	guest_figures "Firecracker, $engine" "${line[@]}"
done
rm /tmp/disk.raw
