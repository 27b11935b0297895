# Downloads the lab from the machine's Fedora repositories. It needs no root and installs nothing.
# shellcheck shell=bash

check_machine() {
	dnf download --help &>/dev/null || die "dnf cannot download packages; install dnf-plugins-core"
}

download() {
	dnf download --setopt=install_weak_deps=False --arch=x86_64 --arch=noarch --destdir=. "$@"
}

# --resolve adds the libraries that the machine lacks.
download_tools() {
	download --resolve qemu-system-x86-core qemu-common seabios-bin busybox kmod xz zstd
	unpack root ./*.rpm
}

download_kernel() {
	download kernel-core kernel-modules-core kernel-modules
	unpack kernel ./*.rpm
}
