#!/usr/bin/env bash
# Checks the layout of docs/architecture.md: includes point one way, no two files call each other
# in a circle, the programs in tools/ name only settings that exist, and the monitor stays small.
#
#   layers.sh OBJECT...
#
# It runs at the top of the source. The objects are those among which no circle may be.
set -uo pipefail

MAX_MONITOR_LINES=12000
SHARED='common contracts'
LOW="$SHARED sandbox/tinyvm.h sandbox/settings"
# What each folder may include besides its own files. The longest folder that matches counts.
declare -A MAY_INCLUDE=(
	[common]=''
	[devices]=common
	[vmm]='common devices'
	[contracts]=common
	[init]=$SHARED
	[services/broker]=$SHARED [services/fs]=$SHARED [services/import]=$SHARED [services/net]=$SHARED
	[services/screen]=$SHARED [services/tar]=$SHARED
	[sandbox]=''
	[sandbox/settings]="$LOW"
	[sandbox/state]="$LOW"
	[sandbox/images]="$LOW sandbox/state"
	[sandbox/keeper]="$LOW sandbox/state sandbox/images"
	[sandbox/client]="$LOW sandbox/state sandbox/images"
	[sandbox/project]="$LOW sandbox/state sandbox/images sandbox/client"
	[sandbox/review]="$LOW sandbox/state sandbox/client sandbox/project"
	[sandbox/task]="$LOW sandbox/state sandbox/client"
	[sandbox/doctor]="$LOW sandbox/state"
	[tools]='common sandbox/tinyvm.h'
)

status=0
complain() {
	echo "layers.sh: $*" >&2
	status=1
}

sources() { find "$@" -name '*.[ch]' 2>/dev/null; }

# Prints "FILE HEADER" for each include of the project's own.
includes() {
	sources common contracts devices vmm init services sandbox tools | xargs -r grep -H '^#include "' |
		sed -E 's/:#include "([^"]*)".*/ \1/'
}

check_direction() {
	local file header folder allowed
	while read -r file header; do
		folder=${file%/*}
		while [[ ! -v MAY_INCLUDE[$folder] && $folder == */* ]]; do folder=${folder%/*}; done
		[[ -v MAY_INCLUDE[$folder] ]] || folder=nowhere
		for allowed in $folder ${MAY_INCLUDE[$folder]:-}; do
			[[ $header == *..* || ($header != "$allowed" && $header != "$allowed"/*) ]] || continue 2
		done
		complain "$file may not include $header"
	done < <(includes)
}

# Prints "CALLER CALLEE" for each use of a symbol that another of the objects defines.
calls() {
	nm -A -g "$@" | awk '
		{ split($1, place, ":") }
		$(NF - 1) == "U" { used[place[1], $NF] }
		$(NF - 1) != "U" { defined_in[$NF] = place[1] }
		END { for (use in used) { split(use, part, SUBSEP); if (part[2] in defined_in) print part[1], defined_in[part[2]] } }'
}

check_circles() {
	local circle
	circle=$(tsort 2>&1 >/dev/null) || complain "these $1 each other in a circle:"$'\n'"$circle"
}

check_keys() {
	local file key
	while read -r file key; do
		grep -qF "{{\"$key\"," sandbox/settings/options.c || complain "$file names '$key', which is no setting"
	done < <(sources tools | xargs -r grep -HoP '(tinyvm_config_(get|set|number)|setting_text)\([^",]+, "\K[^"]+' | tr : ' ')
}

check_size() {
	local lines
	lines=$(sources vmm devices common | xargs -r cat | wc -l)
	((lines < MAX_MONITOR_LINES)) || complain "vmm/, devices/ and common/ have $lines lines; keep them under $MAX_MONITOR_LINES"
}

check_size
check_direction
check_circles include < <(includes)
edges=$(calls "$@") || complain 'cannot read the objects'
check_circles call <<<"$edges"
check_keys
exit $status
