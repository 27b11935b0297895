#!/usr/bin/env bats
# Where the kernel's source comes from on a machine that has no package of it. The mirror is local.

load build

# The script runs from a copy, beside a pin of the test's own.
setup() {
	cd "$BATS_TEST_TMPDIR" || return
	mkdir mirror
	echo 'the source' >mirror/linux-1.0.tar.xz
	cp "$TOOLS/dev/build/kernel-source.sh" .
	(cd mirror && sha256sum linux-1.0.tar.xz) >linux.sha256
	python3 -um http.server --bind 127.0.0.1 --directory mirror 0 &>requests 3>&- &
	server_pid=$!
	until port=$(grep -oP 'port \K[0-9]+' requests); do kill -0 $server_pid && sleep 0.05; done
	export XDG_CACHE_HOME=$PWD/cache KERNEL_MIRROR=http://127.0.0.1:$port/ no_proxy=127.0.0.1
	unset KERNEL_SOURCE
	TARBALL=$(pwd -P)/cache/tinyvm/kernel/linux-1.0.tar.xz
}

teardown() { kill "$server_pid"; }

find_source() {
	unshare --map-root-user --mount sh -ec 'mount -t tmpfs none /usr/src; exec ./kernel-source.sh'
}

assert_nothing_kept() { [ -z "$(find cache -type f ! -name '*.lock')" ]; }

@test "the tarball is downloaded once, and again if the copy is damaged" {
	[ "$(find_source)" = "$TARBALL" ]
	[ "$(find_source)" = "$TARBALL" ]
	[ "$(grep -c GET requests)" = 1 ]
	echo damage >>"$TARBALL"
	[ "$(find_source)" = "$TARBALL" ]
	cmp "$TARBALL" mirror/linux-1.0.tar.xz
}

@test "a download with the wrong hash is refused and deleted" {
	echo 'another source' >mirror/linux-1.0.tar.xz
	run -1 find_source
	[[ ${lines[-1]} == *"does not have the SHA-256 $(cut -c1-64 linux.sha256)"*KERNEL_MIRROR*KERNEL_SOURCE* ]]
	assert_nothing_kept
}

@test "a mirror that lacks it is named, with the way out" {
	rm mirror/linux-1.0.tar.xz
	run -1 find_source
	[[ ${lines[-1]} == *"cannot download ${KERNEL_MIRROR}linux-1.0.tar.xz"*KERNEL_SOURCE* ]]
	assert_nothing_kept
}

@test "KERNEL_SOURCE is taken as it is, if it exists" {
	[ "$(KERNEL_SOURCE=mirror find_source)" = "$(pwd -P)/mirror" ]
	KERNEL_SOURCE=nowhere run -1 find_source
	one_line 'KERNEL_SOURCE is nowhere'
	run -1 grep GET requests
}

@test "the real pin is a release of Linux 6.12" {
	grep -xE '[0-9a-f]{64}  linux-6\.12\.[0-9]+\.tar\.xz' "$TOOLS/dev/build/linux.sha256"
}
