#!/usr/bin/env bash
# `make test-hosts`: runs tinyvm on other hosts and distributions, and prints a row for each.
#
#   run.sh BUILD [ROW...]
#
# Each row's output goes to BUILD/hosts/ROW.log. The roots that rows make are kept in the cache.
# shellcheck disable=SC2016,SC2317 # scripts are expanded where they run, and rows are called by name
set -uo pipefail

ROWS=(linux-5.10 linux-6.1 linux-newest kernel-upgrade intel arm64 homes tarball
	gcc-11 clang debian-next debian-unstable arm64-unstable ubuntu fedora arch)
# The end-to-end tests that depend most on the host's kernel.
KERNEL_TESTS=(test_snapshot_faults.Damage test_confinement.With test_endings.Run test_pause.)

HERE=$(realpath "${BASH_SOURCE[0]%/*}")
build=$(realpath "$1")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm
lab=(timeout 2h "$build/bin/tinyvm-lab" --no-net)
# For a row that builds the programs, and takes the kernels as they are.
BORROWED='-o build/share/tinyvm/kernels/default/vmlinux -o build/share/tinyvm/kernels/min/vmlinux'
SMOKE='PATH=$PWD/build/bin:$PATH; tinyvm-lab --fresh --no-net -- tests/hosts/smoke.sh 2 </dev/null'

# smoke LAB_OPTION...
smoke() { PATH=$build/bin:$PATH "${lab[@]}" --fresh "$@" -- "$HERE/smoke.sh" 2; }

# Unpacks a new tarball as $work/tinyvm.
unpack_tarball() {
	XZ_OPT=-0 make -s dist
	mkdir "$work/tinyvm"
	tar -xf "$build"/tinyvm-*.tar.xz -C "$work/tinyvm" --strip-components=1
}

in_root() { "$HERE/in_root.sh" "$1" "$cache/hosts/$1" "$2"; }

# lend_kernels RELEASE [FOLDER] copies this machine's guest kernels into that root's build.
lend_kernels() {
	in_root "$1" "mkdir -p build/${2:-}/share/tinyvm"
	cp -Rn "$build/${2:-}/share/tinyvm/kernels" "$cache/hosts/$1/tinyvm/build/${2:-}/share/tinyvm"
}

# It is older than any host that tinyvm supports, and stands in for 5.15, which Debian never had.
row_linux-5.10() { smoke --kernel bullseye; }

row_linux-6.1() {
	smoke --kernel bookworm
	LAB_OPTIONS='--kernel bookworm' tests/e2e/run.sh "$build" tests/e2e "${KERNEL_TESTS[@]}"
}

row_linux-newest() {
	smoke --kernel sid
	LAB_OPTIONS='--kernel sid' tests/e2e/run.sh "$build" tests/e2e "${KERNEL_TESTS[@]}"
	PATH=$build/bin:$PATH "${lab[@]}" --fresh --kernel sid -- "$HERE/process_limit.sh"
}

row_kernel-upgrade() {
	export PATH=$build/bin:$PATH
	"${lab[@]}" --fresh --kernel bookworm -- sh -ec '
		tinyvm run -d --name old --cpus 2 --mem 128M --boot-timeout 10m busybox
		tinyvm exec old -- sh -c "echo kept >/dev/shm/note"
		tinyvm hibernate old
		tar -cSf "$0" -C "$TINYVM_HOME" .' "$work/home.tar"
	"${lab[@]}" --fresh --kernel sid -- sh -ec '
		tar -xf "$0" -C "$TINYVM_HOME"
		tinyvm resume old
		[ "$(tinyvm exec old -- cat /dev/shm/note)" = kept ]' "$work/home.tar"
}

row_intel() {
	unpack_tarball
	"${lab[@]}" --fresh --kernel bookworm -- true
	"$HERE/intel.sh" "$work/tinyvm" "$(printf '%s\n' "$cache"/lab/kernel-*-x86_64-bookworm | tail -n 1)" "$work"
}

row_arm64() {
	make ARCH=arm64 run
	make ARCH=arm64 -j"$(nproc)" programs
	build=$build/arm64 lab[2]=$build/bin/tinyvm-lab
	smoke
}

# The packages are only unpacked, since installing them would start an NFS server on this machine.
row_homes() {
	cd "$work"
	apt-get install --simulate --reinstall --no-install-recommends nfs-kernel-server ecryptfs-utils |
		awk '$1 == "Inst" { print $2 }' | xargs apt-get download
	printf '%s\n' ./*.deb | xargs -I{} dpkg-deb -x {} .
	PATH=$build/bin:$PATH:$work/usr/bin:$work/usr/sbin "${lab[@]}" --fresh -- \
		env LD_LIBRARY_PATH="$work/usr/lib/x86_64-linux-gnu:$work/lib/x86_64-linux-gnu" "$HERE/homes.sh"
}

# Claude Code edits and commits a file, from the tarball, on Linux 6.1, as an ordinary user.
row_tarball() {
	make -s rootfs.img
	unpack_tarball
	cp -a "$build/tests" "$work/tinyvm"
	TINYVM_TEST_DEBIAN=$PWD/rootfs.img LAB_OPTIONS='--kernel bookworm' \
		tests/e2e/run.sh "$work/tinyvm" tests/agent test_claude_edits_and_commits
}

# A first `make run`, kernel and all, with the compiler of Ubuntu 22.04.
row_gcc-11() {
	in_root bookworm 'apt-get update -qq && apt-get install -qq --no-install-recommends gcc-11 >/dev/null
		for name in cc gcc x86_64-linux-gnu-gcc; do ln -sf /usr/bin/gcc-11 /usr/local/bin/$name; done
		time make run WERROR=1
		grep -a "^CONFIG_CC_VERSION_TEXT=.*) 11\." build/share/tinyvm/kernels/default/config'
	lend_kernels bookworm
	in_root bookworm "make -j\$(nproc) WERROR=1 $BORROWED; $SMOKE"
}

# As on Arch, liburing and inih have no static form here.
row_clang() {
	lend_kernels trixie
	in_root trixie "tools/dev/build/packages.sh build dist
		apt-get install -qq --no-install-recommends clang >/dev/null
		rm -f /usr/lib/*/lib{uring,inih}.a
		make -j\$(nproc) CC=clang WERROR=1 $BORROWED
		ldd build/libexec/tinyvm/tinyvm-monitor | grep liburing
		$SMOKE"
}

row_debian-next() {
	lend_kernels testing
	in_root testing "tools/dev/build/packages.sh build; make -j\$(nproc) WERROR=1 $BORROWED; $SMOKE"
}

# A first `make run`, kernel and all, and then the tests: the newest gcc, glibc, QEMU and Linux.
row_debian-unstable() {
	in_root sid 'make run WERROR=1'
	lend_kernels sid
	in_root sid "git init -q 2>/dev/null || true; make test WERROR=1"
}

# On arm64, the newest glibc makes system calls that it makes nowhere else.
row_arm64-unstable() {
	make ARCH=arm64 -j"$(nproc)"
	lend_kernels sid arm64
	in_root sid "tools/dev/build/packages.sh build cross
		make ARCH=arm64 -j\$(nproc) WERROR=1 ${BORROWED//build/build/arm64}
		${SMOKE/build/build/arm64}"
}

row_ubuntu() { "$HERE/stand_in.sh" ubuntu "$build" "$work"; }
row_fedora() { "$HERE/stand_in.sh" fedora "$build" "$work"; }
row_arch() { "$HERE/stand_in.sh" arch "$build" "$work"; }

shift
for row; do
	[[ " ${ROWS[*]} " == *" $row "* ]] || { echo "run.sh: there is no row '$row'; the rows are: ${ROWS[*]}" >&2 && exit 1; }
done
(($#)) || set -- "${ROWS[@]}"
unset MAKEFLAGS MAKELEVEL
mkdir -p "$build/hosts" "$cache/hosts"
failed=0
for row; do
	SECONDS=0 log=$build/hosts/$row.log
	work=$(mktemp -d)
	chmod 755 "$work"
	# Not in a condition, where bash would ignore -e.
	(
		set -e
		"row_$row"
	) </dev/null &>"$log"
	status=$?
	rm -rf "$work"
	if [ $status = 0 ]; then result=passed; else result="FAILED, see $log" failed=$((failed + 1)); fi
	printf '%-16s %3d min  %s\n' "$row" $(((SECONDS + 30) / 60)) "$result"
done
echo "$(($# - failed)) passed, $failed failed"
[ $failed = 0 ]
