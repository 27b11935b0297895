# shellcheck shell=bash
# The paper's section 5.1: from the monitor's spawn to the guest's init, one at a time and many at once.

# shellcheck source=bench/paper/monitors.sh
. /bench/paper/monitors.sh

rivals=()
for monitor in "${monitors[@]}"; do
	machine_line "$monitor" 256M /images/boot.img ''
	rivals+=(--command "${line[*]@Q}" --label "$monitor")
done

# boots NAME TITLE OPTION...
boots() {
	tinyvm bench --quiet --warmup 1 --timeout 10m --until-console 'init: ok' "${rivals[@]}" "${@:3}" \
		--json="/out/$1.json" --vm-csv="/out/$1.csv" --cdf="/out/$1.svg"
	jq -r --arg title "$2" '.series[] | .label as $name | .vms.boot_marker_ns
		| [$title, $name, "median \(.median / 1e5 | round / 10) ms, p99 \(.p99 / 1e5 | round / 10) ms"] | @tsv' \
		"/out/$1.json" >>/out/figures.tsv
}

runs=$(full_or_lab 500 12) count=$(full_or_lab 1000 20) at_once=$(full_or_lab 50 10)
boots boot-serial "Boot to init, $runs in series (the paper: 500)" --runs "$runs"
boots boot-parallel "Boot to init, $count with $at_once at once (the paper: 1000 with 50)" \
	--runs 1 --count "$count" --concurrency "$at_once"
