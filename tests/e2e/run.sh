#!/usr/bin/env bash
# Runs end-to-end tests on a host that can boot guests: this one, or else the lab.
#
#   run.sh BUILD FOLDER [--claims DIR] [--passed FILE] [PATTERN...]
#
# They run as an ordinary user, on a copy of the build, which also shows that the tree can be moved.
# With AS_ROOT=1 they run as root, in network, mount and pid namespaces of their own.
# LAB=1 takes the lab on any host, and LAB_OPTIONS are more options for it.
set -euo pipefail

TEST_UID=1234
TEST_GID=100

build=$(realpath "$1")
source=$(realpath "$(dirname "$0")/../..")
system_path=/usr/sbin:/usr/bin:/sbin:/bin

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [ -n "${TINYVM_TEST_ARCHIVE:-}" ]; then
	tar -xf "$TINYVM_TEST_ARCHIVE" -C "$work" --no-same-owner
else
	mkdir -p "$work/build/tests" "$work/tmp"
	for part in bin include lib libexec share examples; do
		[ ! -e "$build/$part" ] || cp -a "$build/$part" "$work/build"
	done
	cp -a "$build"/tests/*.img "$build/tests/host" "$work/build/tests"
	cp -a "$source"/{tests,docs,README.md} "$work"
fi

# A guest that fails to boot on a real KVM is for the tests to report, and no reason to leave it.
has_kvm() { grep -q '^ok  *kvm' <<<"$("$build/bin/tinyvm" doctor 2>/dev/null)"; }

# The lab is slow to compile Python and to open files, and sees no holes in them.
if [ -z "${TINYVM_LAB:-}" ] && { [ -n "${LAB:-}${LAB_OPTIONS:-}" ] || ! has_kvm; }; then
	read -ra lab_options <<<"${LAB_OPTIONS:-}"
	PATH=$system_path python3 -m compileall -q "$work/tests/e2e" "$work/$2"
	tar -cSf "$work/all.tar" -C "$work" build tmp tests docs README.md
	TINYVM_TEST_ARCHIVE=$work/all.tar "$build/bin/tinyvm-lab" --fresh --no-net --mem 8G "${lab_options[@]}" \
		-- "$0" "$@" </dev/null &
	trap 'kill $! 2>/dev/null || true; rm -rf "$work"' EXIT
	wait $!
	exit
fi
if [ -n "${AS_ROOT:-}" ] && [ "$(id -u)" != 0 ]; then
	sudo --preserve-env "$0" "$@"
	exit
fi
folder=$2
shift 2

as_user=()
if [ -n "${AS_ROOT:-}" ]; then
	as_user=(unshare --net --pid --fork --mount-proc --kill-child)
elif [ "$(id -u)" = 0 ]; then
	# The lab is thrown away, so there the tests may have a cgroup of their own, and systemd's limit.
	if [ -n "${TINYVM_LAB:-}" ]; then
		ulimit -Hn 524288
		mkdir "/sys/fs/cgroup/tests.$$"
		chown -R "$TEST_UID" "/sys/fs/cgroup/tests.$$"
		echo $$ >"/sys/fs/cgroup/tests.$$/cgroup.procs"
	fi
	chown -R "$TEST_UID:$TEST_GID" "$work"
	as_user=(setpriv --reuid "$TEST_UID" --regid "$TEST_GID" --groups "$(stat -c %g /dev/kvm)")
	# A /dev/kvm that only root may open leaves no choice.
	if ! "${as_user[@]}" test -w /dev/kvm; then
		echo "run.sh: no ordinary user may open /dev/kvm here, so the tests run as root" >&2
		chown -R 0:0 "$work"
		as_user=()
	fi
fi
cd "$work"
PATH=$system_path TMPDIR=$work/tmp HOME=$work TINYVM_TEST_BUILD=$work/build \
	"${as_user[@]}" python3 tests/e2e/main.py "$folder" "$@"
