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

for start in cold warm; do
	guest_figures "tinyvm, $start" tinyvm run --start $start --mem 4G $image -- sh /bench/touch.sh
done
