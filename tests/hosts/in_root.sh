#!/usr/bin/env bash
# Runs a script in an unpacked root of a Debian release, in a copy of this tree. It takes root.
#
#   in_root.sh RELEASE DIRECTORY SCRIPT
#
# A new root has only apt, make and mount to begin with. It is made once, and kept.
set -euo pipefail

SOURCE=$(realpath "${BASH_SOURCE[0]%/*}/../..")
release=$1 root=$2 script=$3

[ $EUID = 0 ] || { echo "in_root.sh: entering another release's root takes root; use sudo" >&2 && exit 1; }

bootstrap() {
	local mirror
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	rm -rf --one-file-system "$root.partial"
	mmdebstrap --quiet --variant=apt --include=make,mount --dpkgopt=force-unsafe-io \
		--aptopt="$(apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Valid-Until && echo '// end')" \
		"$release" "$root.partial" "deb $mirror $release main"
	mv "$root.partial" "$root"
}

# Files that have not changed keep their times, so a second run builds little.
copy_tree() {
	mkdir -p "$root/tinyvm"
	git -C "$SOURCE" ls-files -z --cached --others --exclude-standard |
		tar -c -C "$SOURCE" --null --ignore-failed-read -T - | tar -x -C "$root/tinyvm"
}

[ -d "$root" ] || bootstrap
copy_tree
# The guest kernels are those of this machine's source, so that no row needs to download it.
cp -u "$("$SOURCE/tools/dev/build/kernel-source.sh")" "$root/linux.tar.xz"
cp /etc/resolv.conf /etc/hosts "$root/etc"
# After a mere chroot the kernel would refuse to make user namespaces.
# shellcheck disable=SC2016 # expanded in the namespace
exec unshare --mount bash -ec '
	mount --bind "$1" "$1" && cd "$1"
	for each in dev proc sys; do mount --rbind /$each $each; done
	pivot_root . mnt && umount -l /mnt && cd /tinyvm
	exec /usr/bin/env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root KERNEL_SOURCE=/linux.tar.xz \
		${http_proxy:+"http_proxy=$http_proxy"} /bin/bash -ec "$2"' bash "$root" "$script"
