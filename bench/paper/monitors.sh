# shellcheck shell=bash
# What the paper's experiments share: one bare machine, on each monitor that is here.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

# full_or_lab PAPER LAB picks one of two counts or lists.
full_or_lab() { if [ -n "${TINYVM_LAB:-}" ]; then echo "$2"; else echo "$1"; fi; }

monitors=(tinyvm)
! have firecracker || monitors+=(Firecracker)
! have qemu-system-x86_64 || monitors+=(QEMU)

# machine_line MONITOR MEM IMAGE SCRIPT [DISK [TAP]] leaves a command line in the array `line`.
# tinyvm boots Firecracker's own file.
machine_line() {
	local more=() config
	if [ "$1" = QEMU ]; then
		[ -z "${5:-}" ] || more+=(-drive "id=data,if=none,format=raw,file=$5" -device 'virtio-blk-device,drive=data')
		[ -z "${6:-}" ] || more+=(-netdev "tap,id=net,ifname=$6,script=no,downscript=no" -device 'virtio-net-device,netdev=net')
		DRAIN=1 qemu_line "$(lean_qemu)" "$KERNELS/default/vmlinux" "$2" "$3" "$4" "${more[@]}"
		return
	fi
	DRAIN=1 firecracker_line default "$2" "$3" "$4" "${5:-}" Sync
	config=$(mktemp)
	jq --arg tap "${6:-}" '."network-interfaces" = [$tap | select(. != "") | {iface_id: "eth0", host_dev_name: .}]' \
		"${line[2]}" >"$config"
	line[2]=$config
	[ "$1" = Firecracker ] || line=(tinyvm boot --firecracker-config "$config")
}

# take_points FILE SUBJECT COMMAND... appends the lines "point|X|Y" that the command prints.
take_points() {
	timeout 3600 "${@:3}" </dev/null >/tmp/guest.log 2>&1 || true
	if ! grep -q '^finished' /tmp/guest.log; then
		failed "$2" /tmp/guest.log
		return 1
	fi
	tr -d '\r' </tmp/guest.log | awk -F'|' -v subject="$2" '$1 ~ /point$/ { print subject "\t" $2 "\t" $3 }' >>"$1"
}

# report_points FILE TITLE UNIT
report_points() {
	local subject x y
	while IFS=$'\t' read -r subject x y; do
		figure "$2: $x" "$subject" "$y $3"
	done <"$1"
}
