#!/bin/sh
# What every host of the matrix must do, with the tinyvm in PATH. It needs only a BusyBox.
#
#   smoke.sh RESTORE_COUNT
# shellcheck disable=SC2016 # the guest expands these
set -eu

GUEST='--cpus 2 --mem 128M --boot-timeout 10m'
BUSY='(while :; do :; done) & while :; do echo $((count += 1)) >/count; sync; done'

# check WHAT WANTED COMMAND...
check() {
	what=$1 wanted=$2
	shift 2
	got=$("$@") || got="status $?"
	[ "$got" = "$wanted" ] || { echo "FAIL $what: wanted '$wanted', got '$got'" && exit 1; }
	echo "ok   $what"
}

tinyvm doctor --full

# shellcheck disable=SC2086 # one option a word
tinyvm run -d --name busy $GUEST busybox -- sh -c "$BUSY" >/dev/null
if [ "$(uname -m)" = x86_64 ]; then
	check 'the guest keeps time by kvmclock' kvm-clock \
		tinyvm exec busy -- cat /sys/devices/system/clocksource/clocksource0/current_clocksource
fi
# Before Linux 5.18 an AMD guest finds counters, which count nothing.
if [ "$(uname -m)" = x86_64 ] && [ "$(uname -r | awk -F. '{ print $1 * 100 + $2 }')" -ge 518 ]; then
	check 'the guest has no performance counters' 'breakpoint software' \
		tinyvm exec busy -- sh -c 'cd /sys/bus/event_source/devices; echo $(ls | grep -xE "breakpoint|cpu|software")'
fi
tinyvm exec busy -- sh -c 'echo kept >/dev/shm/note'
tinyvm snapshot create busy busy
tinyvm hibernate busy
tinyvm resume busy
check 'a guest that is writing comes back from hibernation' kept tinyvm exec busy -- cat /dev/shm/note
tinyvm rm --force busy

for round in $(seq "$1"); do
	check "restore $round of a busy guest with two vCPUs answers its first command" "kept $round" \
		tinyvm run --from busy -- sh -c "echo \$(cat /dev/shm/note) $round"
done
tinyvm snapshot rm busy
