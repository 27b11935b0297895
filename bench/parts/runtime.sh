# shellcheck shell=bash
# tinyvm-runtime beside runc: a whole `run`, and the memory of an idle pod. It needs root, for cgroups.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

PODS=10
CRI=io.kubernetes.cri

# make_bundle NAME FILTER makes /tmp/NAME from runc's own example.
make_bundle() {
	mkdir -p "/tmp/$1"
	jq ".process.terminal = false | .root.path = \"/tmp/box\" | del(.linux.resources) | $2" /tmp/config.json >"/tmp/$1/config.json"
}

# What the kernel could give out, with the pages that it keeps at hand for each CPU.
available_kib() {
	echo $(($(awk '/^MemAvailable/ { print $2 }' /proc/meminfo) + 4 * $(awk '$1 == "count:" { sum += $2 } END { print sum }' /proc/zoneinfo)))
}

# start_pod NAME MIB [FILTER]
start_pod() {
	make_bundle pod ".process.args = [\"/bin/sleep\", \"1d\"] | ${3:-.} |
		.annotations = {\"$CRI.container-type\": \"sandbox\", \"$CRI.sandbox-memory\": \"$(($2 << 20))\"}"
	make_bundle member ".process.args = [\"/bin/sleep\", \"1d\"] | ${3:-.} |
		.annotations = {\"$CRI.container-type\": \"container\", \"$CRI.sandbox-id\": \"$1\"}"
	tinyvm-runtime run -d -b /tmp/pod "$1" </dev/null
	tinyvm-runtime run -d -b /tmp/member "$1-member" </dev/null
}

# A pod's members go first.
delete_all() {
	local name
	for name in $(tinyvm-runtime list -q | sort -r); do tinyvm-runtime delete --force "$name"; done
}

# measure_idle MIB. The first pod makes the template.
measure_idle() {
	local before_kib name
	start_pod first "$1"
	sleep 5
	before_kib=$(available_kib)
	for name in $(seq $PODS); do start_pod "$name" "$1"; done
	sleep 10
	figure "An idle pod of one container, on the host (target: 40 MiB)" "limit $1 MiB" \
		"$(((before_kib - $(available_kib)) / PODS / 1024)) MiB"
	delete_all
}

# measure_full MIB. A container takes memory until the guest's kernel kills it.
measure_full() {
	local group=/sys/fs/cgroup/tinyvm-bench.$1 most="bs=$(($1 * 3 / 4))M iflag=fullblock"
	start_pod first "$1"
	start_pod full "$1" ".linux.cgroupsPath = \"${group##*/}\""
	tinyvm-runtime exec full-member sh -c "dd $most </dev/zero | dd $most >/dev/null" </dev/null || true
	figure "A pod that has used all its memory: its cgroup's peak beyond the limit" "limit $1 MiB" \
		"$(($(<"$group/memory.peak") / 1048576 - $1)) MiB"
	delete_all
}

mkdir -p /tmp/box/bin /var/cache
for applet in true sleep sh dd; do cp /bin/busybox /tmp/box/bin/$applet; done
runc spec -b /tmp
make_bundle plain '.process.args = ["/bin/true"]'
make_bundle small '.process.args = ["/bin/true"] | .linux.resources.memory.limit = 67108864'

timed runtime --no-phases --command 'runc run -b /tmp/plain box' --label runc \
	--command 'tinyvm-runtime run -b /tmp/small box' --label 'tinyvm-runtime, limit 64 MiB' \
	--command 'tinyvm-runtime run -b /tmp/plain box' --label 'tinyvm-runtime, no limit'
medians runtime exit_ns 'A container: spawn to exit of true, deleted (target: 40 ms more than runc)'
for limit in 64 512 1024; do measure_idle $limit; done
# The first is rounded up the most.
for limit in 65 1024 4096; do measure_full $limit; done
