# shellcheck shell=bash
# The other monitors' command lines. Each function leaves one in the array `line`.

# What tinyvm gives its own guests, and what spares a peer's guest probes that it does not need.
PEER_CMDLINE='console=ttyS0 quiet panic=-1 swiotlb=noforce pci=off root=/dev/vda ro init=/sbin/bench-init'

have() { type -P "$1" >/dev/null; }

list_peers() {
	local entry program
	for entry in QEMU:qemu-system-x86_64 kvmtool:lkvm Firecracker:firecracker microsandbox:msb virtiofsd:virtiofsd; do
		program=${entry#*:}
		if have "$program"; then
			figure Peers "${entry%:*}" "$("$program" --version 2>&1 | head -n 1)"
		else
			figure Peers "${entry%:*}" absent
		fi
	done
}

# qemu_line PROGRAM KERNEL MEM IMAGE SCRIPT [OPTION...]
# The small firmware, the ELF's PVH entry, no ACPI, and no legacy device that the guest can do without.
qemu_line() {
	line=("$1" -L /opt/qemu -bios qboot.rom -nodefaults -no-user-config -display none -no-reboot
		-M 'microvm,acpi=off,pit=off,pic=off,rtc=on,x-option-roms=on' -accel kvm -cpu host -m "$3"
		-global virtio-mmio.force-legacy=false -serial stdio -kernel "$2"
		-append "$PEER_CMDLINE reboot=t ${DRAIN:+drain=1} ${5:+script=\"$5\"}"
		-drive "id=root,if=none,format=raw,readonly=on,file.locking=off,file=$4" -device 'virtio-blk-device,drive=root'
		"${@:6}")
}

# Debian also builds QEMU with the microvm machine alone. It starts sooner, but has no libslirp.
lean_qemu() { type -P qemu-system-x86_64-microvm || echo qemu-system-x86_64; }

# shellcheck disable=SC2034 # the parts use it
QEMU_NET=(-netdev 'user,id=net,ipv6=off' -device 'virtio-net-device,netdev=net')

# kvmtool_line KERNEL_DIR MEM. It cannot load an ELF. Its x86 devices are all on PCI, which our
# kernels lack, so it is spared the disk: init and `true` come in an initramfs.
kvmtool_line() {
	line=(lkvm run --nodefaults --kernel "$1/bzImage" --initrd /images/boot.cpio --cpus 1 --mem "$2"
		--network mode=none --console serial
		--params "$PEER_CMDLINE rdinit=/sbin/bench-init noapic reboot=k ${DRAIN:+drain=1}")
}

# firecracker_line KERNEL_NAME MEM IMAGE [SCRIPT [DISK ENGINE]]
# It appends its devices to the command line itself. From 1.17 it can ask for huge pages, as tinyvm does.
firecracker_line() {
	local config version
	config=$(mktemp)
	version=$(firecracker --version 2>/dev/null | head -n 1) || true
	jq -n --arg kernel "$KERNELS/$1/vmlinux" --arg mem "$2" --arg image "$3" --arg disk "${5:-}" \
		--arg engine "${6:-}" --arg version "$version" \
		--arg cmdline "$PEER_CMDLINE reboot=k ${DRAIN:+drain=1} ${4:+script=\"$4\"}" '{
		"boot-source": {kernel_image_path: $kernel, boot_args: $cmdline},
		"machine-config": ({vcpu_count: 1,
			mem_size_mib: (($mem[:-1] | tonumber) * {M: 1, G: 1024}[$mem[-1:]])} +
			if [$version | scan("[0-9]+") | tonumber] >= [1, 17] then {huge_pages: "Transparent"} else {} end),
		drives: [{drive_id: "root", path_on_host: $image, is_root_device: true, is_read_only: true},
			($disk | select(. != "") |
				{drive_id: "data", path_on_host: ., is_root_device: false, io_engine: $engine})]
	}' >"$config"
	line=(firecracker --config-file "$config" --no-api)
}

# microsandbox_line MEM IMAGE. It brings its own kernel and agent, and writes to the image.
microsandbox_line() {
	local copy=/tmp/${2##*/}.raw
	[ -e "$copy" ] || cp "$2" "$copy"
	line=(msb run --quiet --no-tty --no-net --cpus 1 --memory "$1" "$copy" -- true)
}

# enlist LABEL FUNCTION ARGUMENT... adds a peer to the array `rivals`, if its guest runs the command.
enlist() {
	DRAIN=1 "${@:2}"
	have "${line[0]}" || return 0
	if timeout 120 "${line[@]}" </dev/null >/tmp/peer.log 2>&1 &&
		{ [ "$2" = microsandbox_line ] || grep -q '^init: ok' /tmp/peer.log; }; then
		"${@:2}"
		rivals+=(--command "${line[*]@Q}" --label "$1")
	else
		failed "$1" /tmp/peer.log
	fi
}

# enlist_qemu LABEL KERNEL_NAME MEM IMAGE
enlist_qemu() { enlist "$1" qemu_line "$(lean_qemu)" "$KERNELS/$2/vmlinux" "$3" "$4" '' "${@:5}"; }
