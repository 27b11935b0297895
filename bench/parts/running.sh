# shellcheck shell=bash
# What a running sandbox costs: another command, a pause, and memory on the host.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

# private_memory SUBJECT PID counts the pages that no other process maps, outside the guest's 128 MiB.
private_memory() {
	figure "Private memory beyond guest RAM (target for the monitor: 2 MiB)" "$1" "$(awk '
		$1 == "Size:" { guest = $2 == 131072 }
		!guest && $1 ~ /^Private_(Clean|Dirty):/ { private += $2 }
		!guest && $1 == "Anonymous:" { anonymous += $2 }
		END { printf "%.2f MiB, of which %.2f anonymous", private / 1024, anonymous / 1024 }' "/proc/$2/smaps")"
}

# pause_times SUBJECT KIND NAME
pause_times() {
	local times
	times=$(pause "$2" "$3")
	figure 'Pause (target: 500 us)' "$1" "${times% *} us"
	figure 'Resume (target: 500 us)' "$1" "${times#* } us"
}

measure_tinyvm() {
	local name pid
	tinyvm run --start cold --detach --rm --name running --mem 128M /images/boot.img >/dev/null
	trap 'tinyvm kill running' EXIT
	tinyvm exec running -- sleep 2
	pause_times 'tinyvm, through libtinyvm' tinyvm running
	tinyvm inspect --json running | jq -r '.pids | to_entries[] | "\(.key) \(.value)"' |
		while read -r name pid; do private_memory "tinyvm's $name" "$pid"; done
}

# QEMU and Firecracker have no agent, so only microsandbox can be compared here.
measure_exec() {
	local rivals=()
	if have msb; then
		cp /images/boot.img /tmp/running.raw
		if msb create --quiet --no-net --name running --cpus 1 --memory 128M /tmp/running.raw &>/tmp/peer.log; then
			rivals=(--command 'msb exec --no-tty running -- true' --label microsandbox)
		else
			failed microsandbox /tmp/peer.log
		fi
	fi
	timed exec --no-phases --command 'tinyvm exec running -- true' --label tinyvm "${rivals[@]}"
	medians exec exit_ns 'exec of true in a running sandbox (target: 5 ms)'
	((${#rivals[@]} == 0)) || msb remove --force running &>/dev/null
}

IDLE_SCRIPT='echo idle; sleep 1d'

# measure_peer SUBJECT KIND SOCKET COMMAND...
measure_peer() {
	local pid tries
	"${@:4}" </dev/null &>/tmp/peer.log &
	pid=$!
	for ((tries = 60; tries; tries--)); do
		sleep 1
		! grep -q ^idle /tmp/peer.log || break
	done
	if ((tries)); then
		pause_times "$1" "$2" "$3"
		private_memory "$1" $pid
	else
		failed "$1" /tmp/peer.log
	fi
	kill $pid 2>/dev/null || true
	wait $pid || true
}

measure_tinyvm
measure_exec
if have qemu-system-x86_64; then
	qemu_line "$(lean_qemu)" "$KERNELS/default/vmlinux" 128M /images/boot.img "$IDLE_SCRIPT"
	measure_peer 'QEMU microvm, no network' qemu /tmp/qmp "${line[@]}" -qmp unix:/tmp/qmp,server=on,wait=off
fi
if have firecracker; then
	firecracker_line default 128M /images/boot.img "$IDLE_SCRIPT"
	measure_peer 'Firecracker, no network' firecracker /tmp/api "${line[@]/--no-api/--api-sock}" /tmp/api
fi
