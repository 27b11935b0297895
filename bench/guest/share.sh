#!/bin/sh
# Times git status, unpacking and removing in a directory. /dev/vdb is a tar file of the files.
#
#   share.sh DIRECTORY
set -e
# BusyBox's shell would prefer its own tar.
TAR=/usr/local/bin/tar

now_ms() { awk '/^now at/ { printf "%d", $3 / 1e6; exit }' /proc/timer_list; }

# timed TITLE COMMAND...
timed() {
	title=$1
	shift
	started=$(now_ms)
	"$@" >/tmp/output
	echo "figure|$title|$(($(now_ms) - started)) ms"
	[ ! -s /tmp/output ] || { head -n 3 /tmp/output && exit 1; }
}

cd "$1"
# The host fills a share. The guest's own disk has to be filled from here.
if [ ! -d repository ]; then
	mkdir repository
	$TAR -C repository -xf /dev/vdb
	$TAR -C repository -xf /dev/vdc
	sync
	echo 3 >/proc/sys/vm/drop_caches
fi
cp /dev/vdb /tmp/files.tar
git --version >/dev/null
mkdir unpacked
timed 'git status (target for a share: 2 times the disk)' git -C repository --no-optional-locks status --porcelain
timed 'Unpacking (target: 3 times)' $TAR -C unpacked --no-same-owner -xf /tmp/files.tar
timed 'rm -r (target: 2 times)' rm -r unpacked
echo finished
