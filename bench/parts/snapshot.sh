# shellcheck shell=bash
# What a waiting machine costs: a restore, a wake-up, the memory of clones, and memory given back.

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

measure_restore() {
	local mem commands=()
	for mem in 128M 2G; do
		tinyvm run --start cold --detach --rm --name origin --mem $mem $image >/dev/null
		tinyvm exec origin -- true
		tinyvm snapshot create origin "saved-$mem" >/dev/null
		tinyvm kill origin
		commands+=(--command "tinyvm run --from saved-$mem -- true" --label "tinyvm, $mem")
	done
	timed restore --no-phases "${commands[@]}"
	medians restore exit_ns 'Spawn to exit of true, from a snapshot (target: 12 ms)'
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
measure_wake
measure_clones
measure_return 'tinyvm, booted' --start cold --mem 2G $image
measure_return 'tinyvm, restored' --from saved-2G
