# Downloads the lab from the machine's Arch mirrors. It needs no root and installs nothing.
#
# Arch's mirrors have only today's packages, which may not fit this machine's libraries. So the lists
# are our own, and in them nothing counts as installed.
# shellcheck shell=bash

check_machine() {
	# pacman wants to be root even to download, and root in a user namespace will do.
	unshare --map-root-user true 2>/dev/null ||
		die "pacman downloads the lab in a user namespace, and you may not make one; allow them with sysctl"
}

# The machine's mirrors and keys apply, and so do its checks of signatures.
download() {
	mkdir -p pacman
	pacman-conf | grep -vE '^(DownloadUser|CacheDir|DBPath|LogFile|Ignore(Pkg|Group)) ' >pacman/config
	unshare --map-root-user pacman --config pacman/config --dbpath pacman --cachedir "$PWD" \
		--logfile /dev/null --noconfirm -Syw "$@"
}

download_tools() {
	download qemu-system-x86 busybox kmod xz zstd
	# That one holds only the links of a root directory.
	rm -f ./filesystem-* ./*.sig
	unpack root ./*.pkg.tar.zst
}

download_kernel() {
	download --nodeps --nodeps linux
	rm -f ./*.sig
	unpack kernel ./*.pkg.tar.zst
}
