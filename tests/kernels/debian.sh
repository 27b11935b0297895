#!/usr/bin/env bash
# Makes a Debian system with its stock kernel, as an installer would leave it. It needs Debian.
#
#   debian.sh TINYVM FOLDER PROGRAM...
#
# FOLDER gets the disk, images/debian, and beside it copies of that disk's boot/ and lib/modules/.
# The programs go in its /usr/local/bin. root's password is "root".
# shellcheck disable=SC2016 # apt and mmdebstrap expand these
set -euo pipefail

tinyvm=$(realpath "$1")
TINYVM_HOME=$(realpath -m "$2")
export TINYVM_HOME
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/bin" "$TINYVM_HOME"
cp "${@:3}" "$work/bin"
cd "$work"

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
mmdebstrap --quiet --variant=apt --format=tar --dpkgopt=force-unsafe-io \
	--include=linux-image-amd64,systemd-sysv,udev,iproute2,busybox,zstd \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--aptopt="$(apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Valid-Until && echo '// end')" \
	--customize-hook="sync-in ${work@Q}/bin /usr/local/bin" \
	--customize-hook='echo root:root | chroot "$1" chpasswd' \
	bookworm debian.tar "deb $mirror bookworm main"
tar -xf debian.tar -C "$TINYVM_HOME" --no-same-owner --transform 's,^\./usr/,,' ./boot ./usr/lib/modules
"$tinyvm" image import --quiet --disk-size 1G debian.tar debian >/dev/null
# The tests run as another user.
chmod -R a+rX "$TINYVM_HOME"
