#!/usr/bin/env bats
# What a command finds in the lab. One boot, as an ordinary user, serves all but the last test.

load lab

ARGUMENTS=('two words' '' $'new\nline' $'\xff' "\$HOME" --clock)
ENVIRONMENT=(PATH=/usr/bin:/usr/sbin:/bin:/sbin $'LINES_OF_TEXT=a\nb' 'not.a-name=kept')

as_user() {
	if ((EUID == 0)); then
		setpriv --reuid 4321 --regid 4322 --groups 4323,4324 "$@"
	else
		"$@"
	fi
}

setup_file() {
	make_work
	cd "$WORK" || return
	cp "$BATS_TEST_DIRNAME/probe.sh" .
	head -c 1500000 /dev/urandom >input
	((EUID != 0)) || chown -R 4321:4322 .
	umask 027
	as_user timeout -s KILL "$LIMIT_S" env -i "${ENVIRONMENT[@]}" "XDG_CACHE_HOME=$XDG_CACHE_HOME" \
		"$LAB" -- bash probe.sh "${ARGUMENTS[@]}" <input >stdout 2>stderr || echo $? >status
}

teardown_file() { rm -rf "$WORK"; }

setup() { cd "$WORK" || return; }

@test "the exit status is the command's, though it leaves a process behind" {
	[ "$(<status)" = 42 ]
}

@test "stdin, stdout and stderr are separate and exact" {
	cmp input stdout
	tac input | cmp - stderr
}

@test "arguments arrive exactly" {
	printf '%s\0' "${ARGUMENTS[@]}" | cmp - arguments
}

@test "the environment gains three variables and nothing else" {
	printf '%s\0' "${ENVIRONMENT[@]}" "XDG_CACHE_HOME=$XDG_CACHE_HOME" TINYVM_LAB=wall \
		TINYVM_HOME=/run/lab/home TMPDIR=/run/lab/tmp | cmp - environment
}

@test "user, groups, umask and directory are the caller's" {
	as_user sh -c 'id -u && id -g && id -G && echo 0027 && pwd' | diff - identity
}

@test "the user can make a VM, with nested paging" {
	[ "$(<kvm)" = $'made a VM\nY' ]
}

@test "a 64 GiB guest can be mapped, and gets huge pages" {
	[ "$(<mapping)" = mapped ]
	grep -E '\[(always|madvise)\]' huge-pages
}

@test "state and scratch are on ext4, beside the usual file systems" {
	[ "$(xargs <file-systems)" = 'ext2/ext3 ext2/ext3 tmpfs devpts cgroup2fs' ]
}

@test "the network stays clear of the one that tinyvm's guests use" {
	grep '^lo .*127.0.0.1' network
	grep '^default via 10.213.0.2' network
	grep -x 'nameserver 10.213.0.3' network
}

@test "the user can build a network in a namespace" {
	[ "$(grep -cE '^(near|far|switch|tap)\b' namespace)" = 4 ]
}

@test "the next lab finds TINYVM_HOME as it was left, and with --no-net has no card" {
	# shellcheck disable=SC2016 # expanded in the lab
	run -0 as_user timeout -s KILL "$LIMIT_S" "$LAB" --no-net -- \
		sh -c 'cat "$TINYVM_HOME/note"; ls /sys/class/net' </dev/null
	[ "$output" = $'remembered\nlo' ]
}
