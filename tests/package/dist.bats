#!/usr/bin/env bats
# The tarball of `make dist`, on a machine that has nothing else but a BusyBox to run the test.
# shellcheck disable=SC2030,SC2031 # teardown runs in the shell of its test

load package

# Runs a script on the lab's host, in a root that has no library and none of the machine's programs.
# shellcheck disable=SC2016 # expanded in the lab
in_bare_root() {
	in_lab "$INSTALLED" '
		root=$TMPDIR/root
		mkdir -p $root/bin $root/dev $root/proc $root/sys $root/tmp
		cp -a "$DIST" $root
		cp /run/lab/busybox $root/bin
		exec unshare --map-root-user --mount sh -ec "
			for each in dev proc sys; do mount --rbind /\$each $root/\$each; done
			/usr/sbin/chroot $root /bin/busybox --install -s /bin
			exec env -i PATH=/bin HOME=/tmp TINYVM_LAB=wall \"DIST=/${DIST##*/}\" \
				/usr/sbin/chroot $root sh -ec \"\$SCRIPT\""'
}

@test "the tarball is one folder of root's files, named for the version and the architecture" {
	local name
	name=tinyvm-$("$DIST/bin/tinyvm" --version | cut -d' ' -f2)-$(uname -m | sed s/aarch64/arm64/)
	run -1 grep -v " 0/0 .* $name/" < <(tar -tvf "$WORK/$name.tar.xz")
	(($(du -m "$DIST/share/tinyvm/images/busybox.img" | cut -f1) < 64))
}

@test "every library in the tarball has a notice that names its source" {
	local file
	for file in "$DIST"/lib/tinyvm/*.so*; do
		grep -A1 -P "^  In:.* \Q${file##*/}\E( |$)" "$DIST/share/doc/tinyvm/NOTICES" | grep '^  Source: '
	done
}

@test "with no package installed, the tarball boots, networks, brokers, imports and benchmarks" {
	# shellcheck disable=SC2016 # expanded in the lab
	SCRIPT='tinyvm() { "$DIST/bin/tinyvm" "$@"; }
		tinyvm doctor --full >&2
		mkdir -p /tmp/tree/bin && cp /bin/busybox /tmp/tree/bin/echo
		tinyvm image import -q --disk-size 64M /tmp/tree small >&2
		tinyvm run --mem 128M --boot-timeout 10m --kernel min small -- echo imported
		tinyvm bench --help | grep -c Usage:' run -0 --separate-stderr in_bare_root
	[ "$output" = $'imported\n1' ]
}

@test "the tarball pulls an image with its own skopeo and mke2fs" {
	cd "$BATS_TEST_TMPDIR"
	mkdir -p tree/etc
	umoci init --layout layout && umoci new --image layout:latest
	umoci insert --rootless --image layout:latest tree /
	printf '%s\n' 'version: 0.1' "storage: {filesystem: {rootdirectory: $PWD/registry}}" \
		"http: {addr: '127.0.0.1:0'}" >config.yml
	"$(type -P docker-registry || type -P registry)" serve config.yml &>log 3>&- &
	registry_pid=$!
	until address=$(grep -oP 'listening on \K127[0-9.:]+' log); do kill -0 $registry_pid && sleep 0.1; done
	skopeo copy --quiet --dest-tls-verify=false oci:layout:latest "docker://$address/small"
	mkdir -p "$WORK"/bare/{bin,dev,proc,tmp}
	cp "$(PATH=$PATH:/usr/sbin type -P busybox)" "$WORK/bare/bin/sh"
	# shellcheck disable=SC2016 # expanded in the namespace
	unshare --map-root-user --mount sh -ec 'for each in dev proc; do mount --rbind /$each "$1/$each"; done
		exec env -i HOME=/tmp /usr/sbin/chroot "$@"' sh "$WORK/bare" "/${DIST##*/}/bin/tinyvm" image pull "$address/small"
	[ -s "$WORK/bare/tmp/.local/state/tinyvm/images/small" ]
}

teardown() { [ -z "${registry_pid:-}" ] || kill "$registry_pid"; }

@test "the tarball's library finds inih in the tarball" {
	cp -a "$DIST" "$BATS_TEST_TMPDIR/tinyvm"
	compile "$BATS_TEST_TMPDIR/tinyvm" "$BATS_TEST_TMPDIR/shared"
	LD_LIBRARY_PATH=$BATS_TEST_TMPDIR/tinyvm/lib ldd "$BATS_TEST_TMPDIR/shared" |
		grep "libinih.* => $BATS_TEST_TMPDIR/tinyvm/lib/tinyvm/"
}
