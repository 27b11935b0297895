# shellcheck shell=bash
# What a waiting machine costs: a restore, a save, a wake-up, the memory of clones, and memory given back.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

image=/images/boot.img
CLONES=50
FREED_MIB=512

pids_of() { tinyvm inspect --json "$1" | jq -r '.pids[]'; }

# footprint_kib PID... adds up their proportional set sizes and page tables.
footprint_kib() {
	local pid files=()
	for pid; do files+=("/proc/$pid/smaps_rollup" "/proc/$pid/status"); done
	awk '$1 == "Pss:" || $1 == "VmPTE:" { kib += $2 } END { print kib }' "${files[@]}"
}

# converse COMMAND... starts a guest whose console is on two descriptors, and returns once it is watching.
converse() {
	coproc GUEST { exec "$@" 2>&1; }
	guest_pid=$!
	exec {from_guest}<&"${GUEST[0]}" {to_guest}>&"${GUEST[1]}"
	hear watching >/dev/null
}

# hear WORD prints the rest of the guest's next line that starts with it.
hear() {
	local word rest
	while read -r -t 600 -u "$from_guest" word rest; do
		[[ $word != "$1"* ]] || { echo "$rest" && return; }
	done
	return 1
}

end_conversation() {
	kill "$guest_pid" 2>/dev/null || true
	wait "$guest_pid" || true
	exec {from_guest}<&- {to_guest}>&-
}

# converse_with_firecracker MEM SCRIPT
converse_with_firecracker() {
	rm -f /tmp/api /tmp/firecracker.*
	firecracker_line default "$1" $image "$2"
	converse "${line[@]/--no-api/--api-sock}" /tmp/api
}

# save_guest SNAPSHOT MEM [COMMAND...]
save_guest() {
	tinyvm run --start cold --detach --rm --name origin --mem "$2" $image >/dev/null
	[ $# = 2 ] || tinyvm exec origin -- "${@:3}"
	tinyvm snapshot create origin "$1" >/dev/null
	tinyvm kill origin
}

measure_restore() {
	local name commands=()
	save_guest saved-128M 128M true
	save_guest saved-2G 2G true
	save_guest unused-128M 128M
	for name in saved-128M saved-2G unused-128M; do
		commands+=(--command "tinyvm run --from $name -- true" --label "tinyvm, $name")
	done
	if have firecracker; then
		converse_with_firecracker 128M '/bin/true; echo watching; read line; /bin/true; echo %; read line'
		sleep 1
		firecracker_snapshot save /tmp/api
		end_conversation
		commands+=(--command 'firecracker_snapshot restore' --label 'Firecracker, 128M')
	fi
	timed restore --no-phases "${commands[@]}"
	medians restore exit_ns "From a snapshot: spawn to true's result (target: 12 ms)"
	medians restore last_process_gone_ns 'From a snapshot: spawn to the last process gone'
	tinyvm run --from saved-128M --timeline=/tmp/timeline -- true
	figure 'The cost of a restore on hardware' 'tinyvm, saved-128M' \
		"$(jq -r '"\(.counters.exits) VM exits, \(.usage.page_faults) page faults"' /tmp/timeline)"
}

# stall_of SUBJECT COMMAND... The guest itself says how long the command made it stand still.
stall_of() {
	"${@:2}" >/dev/null
	echo >&"$to_guest"
	figure "The pause of a snapshot: 1 GiB, half of it in use (target: a fifth of Firecracker's)" "$1" "$(hear stalled)"
	end_conversation
}

measure_save() {
	local script="mount -t tmpfs -o size=600M none /mnt; bench-flood 512 >/mnt/data; bench-stall; read line"
	converse tinyvm run --start cold --rm --name busy --mem 1G $image -- sh -c "$script"
	stall_of tinyvm tinyvm snapshot create busy large
	tinyvm snapshot rm large
	have firecracker || return 0
	converse_with_firecracker 1G "$script"
	stall_of 'Firecracker, full snapshot' firecracker_snapshot save /tmp/api
	rm /tmp/api /tmp/firecracker.*
}

measure_wake() {
	tinyvm run --start cold --detach --rm --name sleeper --mem 128M --idle-pause 1s $image >/dev/null
	timed wake --no-phases --command 'tinyvm exec sleeper -- true' --label tinyvm --prepare \
		"sh -c 'until tinyvm inspect --json sleeper | jq -e \".state == \\\"idle\\\"\"; do sleep 1; done'"
	medians wake exit_ns 'exec of true in an idle-paused sandbox (target: 25 ms)'
	tinyvm kill sleeper
}

measure_clones() {
	local i pids=()
	for ((i = 0; i < CLONES; i++)); do
		tinyvm run --detach --rm --name "clone-$i" --from saved-128M >/dev/null
		tinyvm exec "clone-$i" -- true
		mapfile -t -O ${#pids[@]} pids < <(pids_of "clone-$i")
	done
	sleep 3
	figure "Each of $CLONES idle clones: PSS and page tables (target: 12 MiB)" 'tinyvm, 128M' \
		"$(footprint_kib "${pids[@]}" | awk -v clones=$CLONES '{ printf "%.2f MiB", $1 / 1024 / clones }')"
	for ((i = 0; i < CLONES; i++)); do tinyvm kill "clone-$i"; done
}

# measure_return SUBJECT OPTION... The guest takes half a minute to report all of its free pages.
measure_return() {
	local pids full
	tinyvm run --detach --rm --name hog "${@:2}" >/dev/null
	tinyvm exec hog -- dd if=/dev/zero of=/dev/shm/hog bs=1M count=$FREED_MIB status=none
	mapfile -t pids < <(pids_of hog)
	full=$(footprint_kib "${pids[@]}")
	tinyvm exec hog -- rm /dev/shm/hog
	sleep 40
	figure "Returned to the host 40 s after the guest frees $FREED_MIB MiB (target: 90%)" "$1" \
		"$(((full - $(footprint_kib "${pids[@]}")) * 100 / (FREED_MIB * 1024)))%"
	tinyvm kill hog
}

measure_restore
measure_save
measure_wake
measure_clones
measure_return 'tinyvm, booted' --start cold --mem 2G $image
measure_return 'tinyvm, restored' --from saved-2G
