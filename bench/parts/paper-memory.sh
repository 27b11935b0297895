# shellcheck shell=bash
# The paper's section 5.2: the monitor's memory beyond the guest's, by the size of the guest.

# shellcheck source=bench/paper/monitors.sh
. /bench/paper/monitors.sh

# The process, and for tinyvm those of its machine too.
processes() {
	echo "$2"
	[ "$1" != tinyvm ] || tinyvm inspect --json "$(tinyvm ls -q)" | jq '.pids[]'
}

# The paper counts private, writable mappings, whether or not they were touched. Only the guest's own
# have 128 MiB or more.
measure() {
	local pid
	for pid in $(processes "$1" "$3"); do
		cat "/proc/$pid/smaps"
	done | awk -v monitor="$1" -v mib="$2" '
		/^[0-9a-f]+-/ { is_writable = $2 ~ /^.w.p/ }
		$1 == "Size:" { is_guest = $2 >= 131072; if (is_writable) mapped += $2 }
		!is_guest && $1 ~ /^Private_(Clean|Dirty):/ { resident += $2 }
		END {
			printf "%s\t%d\t%.2f\n", monitor, mib, mapped / 1024 - mib >>"/out/memory-mapped.tsv"
			printf "%s\t%d\t%.2f\n", monitor, mib, resident / 1024 >>"/out/memory-resident.tsv"
		}'
}

for monitor in "${monitors[@]}"; do
	for mib in $(full_or_lab '128 256 512 1024 1536 2048 3072 4096 6144 8192' '128 1024 4096'); do
		machine_line "$monitor" "${mib}M" /images/boot.img 'echo idle; sleep 1d'
		: >/tmp/guest.log
		"${line[@]}" </dev/null &>/tmp/guest.log &
		until grep -q ^idle /tmp/guest.log; do
			kill -0 $! || { failed "$monitor" /tmp/guest.log && exit 1; }
			sleep 0.2
		done
		# tinyvm unmaps the kernel's file after a second.
		sleep 2
		measure "$monitor" "$mib" $!
		kill $!
		wait $! || true
	done
done
report_points /out/memory-mapped.tsv 'Private mappings beyond the guest, with this many MiB' MiB
report_points /out/memory-resident.tsv 'Resident private memory beyond the guest, with this many MiB' MiB
