# shellcheck shell=bash
# Warm starts: at each size, with the claude profile, and under a long job. Warming up makes the templates.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

image=/images/boot.img

timed warm --start warm --mem 128M,1G,4G,16G $image
medians warm exit_ns 'Warm: spawn to exit of true (target: 20 ms)'
medians warm last_process_gone_ns 'Warm: spawn to the last process gone'
hardware_costs warm 'The cost of a warm start on hardware'

mkdir /tmp/project
cd /tmp/project
ANTHROPIC_API_KEY=made-up timed profile --profile claude --start warm --label warm \
	--versus '--start cold' --label cold $image
medians profile exit_ns 'With the claude profile: spawn to exit of true (target: 35 ms warm)'
hardware_costs profile 'The cost of a start with the claude profile on hardware'

# A running sandbox, so that the time of its start is left out. Each job has a new one.
for start in cold warm; do
	RUNS=$(((RUNS + 5) / 6)) timed job-$start --no-phases --label $start \
		--prepare "sh -c 'tinyvm rm --force job; tinyvm run -d --rm --name job --mem 4G --start $start $image'" \
		--command 'tinyvm exec job -- dd if=/dev/zero of=/dev/shm/big bs=1M count=1024'
	medians job-$start exit_ns 'Touching 1 GiB in a new sandbox (target: warm within 3% of cold)'
done
tinyvm kill job
