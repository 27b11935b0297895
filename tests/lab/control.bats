#!/usr/bin/env bats
# How the lab is started, steered and ended: options, the terminal, signals and the clock.
# shellcheck disable=SC2016 # commands are expanded in the lab

load lab

setup_file() { make_work; }

teardown_file() { rm -rf "$WORK"; }

setup() { cd "$BATS_TEST_TMPDIR" || return; }

teardown() {
	local pid
	for pid in $(jobs -p); do
		kill -KILL "$pid" 2>/dev/null || true
	done
}

# Sets $qemu to the emulator of the lab whose process is $1.
find_qemu() { qemu=$(pgrep -P "$1" qemu-system); }

has_ended() { [[ $(ps -o state= -p "$1") != [RSDT] ]]; }

refuses() {
	run -125 "$LAB" "${@:2}"
	[[ ${#lines[@]} = 1 && $output = "tinyvm-lab: "*"$1"* ]]
}

@test "--help says that the lab is no security boundary" {
	run -0 "$LAB" --help
	[[ $output = *'not a security boundary'* ]]
}

@test "bad usage gets one line and status 125" {
	refuses 'unknown option --cloak' --cloak
	refuses 'make ARCH=arm64' --arch arm64
	refuses 'x86_64 or arm64' --arch riscv64
	refuses '512M or 4G' --mem 512
	refuses 'too small' --mem=0.1GiB
	refuses 'needs a value' --mem
	refuses 'is not a port' --publish 80,restrict=off
	refuses 'neither a release, such as sid, nor a directory' --kernel ./nowhere
	XDG_CACHE_HOME=/dev/null refuses 'set XDG_CACHE_HOME' -- true
}

@test "killing the lab leaves neither QEMU nor files" {
	"$LAB" --fresh --no-net -- sleep 1000 3>&- &
	eventually find_qemu $!
	kill -KILL $!
	eventually has_ended "$qemu"
	run ! compgen -G "$XDG_CACHE_HOME/tinyvm/lab/run.*"
}

@test "an emulated host that dies is reported, not waited for" {
	"$LAB" --fresh --no-net -- sleep 1000 2>stderr 3>&- &
	eventually find_qemu $!
	kill -KILL "$qemu"
	eventually has_ended $!
	wait $! || status=$?
	[ "$status" = 125 ]
	[[ $(<stderr) = 'tinyvm-lab: the emulated host'* ]]
}

@test "signals reach the command, and a second lab leaves the kept disk alone" {
	# Under nohup the lab would rightly keep a hangup from the command.
	env --default-signal=HUP "$LAB" --no-net -- bash -c 'trap "echo INT" INT; trap "echo HUP" HUP; echo ready
		while :; do sleep 1000 & wait; done' >stdout 3>&- &
	local first=$!
	eventually grep -q ready stdout

	"$LAB" --no-net -- sleep 1000 2>stderr 3>&- &
	eventually find_qemu $!
	kill -TERM $!
	grep 'another lab .* throwaway' stderr

	kill -INT "$first"
	eventually grep -q INT stdout
	kill -HUP "$first"
	eventually grep -q HUP stdout
	kill -TERM "$first"
	eventually has_ended "$first"
	wait "$first" || status=$?
	[ "$status" = 143 ]
}

@test "a terminal has its size, follows a resize, takes ^C and is restored" {
	cat >inside <<-'EOF'
		trap 'echo "resized $(stty size)"' WINCH
		trap 'exit 7' INT
		echo "started $(stty size)"
		while :; do sleep 0.1; done
	EOF
	cat >outside <<-'EOF'
		stty rows 31 cols 97 && stty -g >before && tty >terminal
		"$LAB" --fresh --no-net -- bash inside
		echo $? >status && stty -g >after
	EOF
	: >screen
	{
		eventually grep -q 'started 31 97' screen
		stty -F "$(<terminal)" cols 120
		eventually grep -q 'resized 31 120' screen
		printf '\3'
		eventually test -s after
	} | timeout -s KILL "$LIMIT_S" script -qfc 'sh outside' screen
	[ "$(<status)" = 7 ]
	cmp before after
}

# On the wall's clock this sleep would outlast any limit.
@test "the lab clock counts instructions, and so skips the time in which nothing runs" {
	run -0 timeout -s KILL "$LIMIT_S" "$LAB" --fresh --no-net --clock --mem 512M -- \
		sh -c 'sleep "$0" && echo "$TINYVM_LAB"' $((2 * LIMIT_S)) </dev/null
	[ "$output" = clock ]
}

@test "a guest takes an interrupt once, though timers fall due in its handler" {
	cc -o one_interrupt "$BATS_TEST_DIRNAME/one_interrupt.c"
	run -0 timeout -s KILL "$LIMIT_S" "$LAB" --fresh --no-net --clock --mem 512M -- ./one_interrupt </dev/null
	[ "${lines[*]}" = '1 1 1' ]
}
