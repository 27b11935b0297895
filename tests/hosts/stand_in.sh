#!/usr/bin/env bash
# Has an ordinary user fetch the lab, and boot a guest in it, on a stand-in for another distribution.
#
#   stand_in.sh ubuntu|fedora|arch BUILD WORK
#
# The package manager is the real one, and the repository is on loopback. Its packages have that
# distribution's names, paths and compression, but hold this machine's lab. It takes root.
set -euo pipefail
umask 022

USER_ID=4321
family=$1 build=$2 work=$3
cd "$work"

[ $EUID = 0 ] || { echo "stand_in.sh: it takes root; use sudo" >&2 && exit 1; }

# put PACKAGE DIRECTORY FILE...
put() {
	mkdir -p "packages/$1/$2"
	cp -RL "${@:3}" "packages/$1/$2"
}

# lay_out_tools QEMU LIBRARIES DATA FIRMWARE LIBRARY_DIRECTORY names the packages, and where libraries go.
# With $whole they include the C library and its loader.
lay_out_tools() {
	local usr=$lab/root/usr program programs=()
	for program in qemu-system-x86_64 kmod xz zstd; do
		programs+=("$(PATH=$usr/bin:$PATH type -P $program)")
	done
	put "$1" usr/bin "${programs[0]}"
	put kmod usr/bin "${programs[1]}"
	put "$xz" usr/bin "${programs[2]}"
	put zstd usr/bin "${programs[3]}"
	# shellcheck disable=SC2046 # one file a word
	put "$2" "$5" $(LD_LIBRARY_PATH=$lab/lib ldd "${programs[@]}" | grep -oP '\s\K/\S+(?= \()' | sort -u |
		grep -F "${whole:-$lab}")
	put "$3" usr/share/qemu "$usr"/share/qemu/{kvmvapic,linuxboot_dma,pvh}.bin
	put "$4" usr/share/seabios "$usr/share/seabios/bios-256k.bin"
}

# lay_out_modules PACKAGE DIRECTORY EXTRA_PACKAGE COMPRESSOR...
lay_out_modules() {
	local tree=$2/$version
	put "$1" "$tree" "$lab/modules/lib/modules/$version"/{kernel,modules.builtin*,modules.order}
	find "packages/$1" -name '*.ko' -print0 | xargs -0 "${@:4}"
	mkdir -p "packages/$3/$tree/kernel"
	[ "$1" = "$3" ] || mv "packages/$1/$tree/kernel/arch" "packages/$3/$tree/kernel"
}

make_key() {
	export GNUPGHOME=$work/gnupg
	mkdir -m 700 "$GNUPGHOME"
	gpg --quiet --batch --passphrase '' --quick-generate-key stand-in rsa2048 sign never
}

# cover FILE TEXT: on the stand-in, that file has this text.
cover() {
	printf '%s\n' "${@:2}" >"covers/${1##*/}"
	mount --bind "covers/${1##*/}" "$1"
}

# It plays 22.04, whose lab comes from 24.04.
play_ubuntu() {
	local name suite whole=/ xz=xz-utils
	local -A needs=([qemu-system-x86]=libqemu [linux-image-generic]="linux-image-$version, linux-modules-extra-$version"
		[linux-image-$version]="kmod, linux-modules-$version")
	lay_out_tools qemu-system-x86 libqemu qemu-system-data seabios usr/lib/x86_64-linux-gnu
	put busybox-static bin "$lab/root/bin/busybox"
	lay_out_modules "linux-modules-$version" lib/modules "linux-modules-extra-$version" zstd -q1 --rm
	install -D "$lab/vmlinuz" "packages/linux-image-$version/boot/vmlinuz-$version"
	mkdir packages/{qemu-system-common,linux-image-generic}
	for name in $(cd packages && echo *); do
		mkdir "packages/$name/DEBIAN"
		printf '%s\n' "Package: $name" 'Version: 1' 'Architecture: amd64' 'Maintainer: none' 'Description: none' \
			${needs[$name]:+"Depends: ${needs[$name]}"} >"packages/$name/DEBIAN/control"
		dpkg-deb -Zzstd -z1 --build "packages/$name" served >/dev/null
	done
	make_key
	for suite in noble noble-updates; do
		mkdir -p served/dists/$suite/{main,universe}/binary-amd64
		(cd served && apt-ftparchive packages . >dists/$suite/main/binary-amd64/Packages)
		: >served/dists/$suite/universe/binary-amd64/Packages
		apt-ftparchive -o APT::FTPArchive::Release::Suite=$suite release served/dists/$suite >Release
		gpg --clearsign <Release >served/dists/$suite/InRelease
	done
	mount -t tmpfs none /usr/share/keyrings
	gpg --export >/usr/share/keyrings/ubuntu-archive-keyring.gpg
	mount -t tmpfs none /etc/apt
	mkdir /etc/apt/{apt.conf,sources.list}.d
	echo "deb $url jammy main universe" >/etc/apt/sources.list
	cover /etc/os-release ID=ubuntu ID_LIKE=debian VERSION_ID=22.04 {VERSION,UBUNTU}_CODENAME=jammy
}

play_fedora() {
	local name xz=xz
	lay_out_tools qemu-system-x86-core qemu-libs qemu-common seabios-bin usr/lib64
	put busybox usr/sbin "$lab/root/bin/busybox"
	lay_out_modules kernel-modules-core lib/modules kernel-modules xz -0
	put kernel-core "lib/modules/$version" "$lab/vmlinuz"
	for name in $(cd packages && echo *); do
		printf '%s\n' "Name: $name" 'Version: 1' 'Release: 1' 'Summary: none' 'License: none' 'AutoReqProv: no' \
			"$([ "$name" != qemu-system-x86-core ] || echo 'Requires: qemu-libs')" \
			%description none %files '%defattr(-,root,root,555)' '/*/*' >"$name.spec"
		rpmbuild --quiet -bb --noclean --buildroot "$work/packages/$name" -D "_topdir $work/rpm" \
			-D "_rpmdir $work/served" -D '_binary_payload w1.zstdio' -D '_build_id_links none' "$name.spec"
	done
	createrepo_c --quiet served
	mount -t tmpfs none /etc/dnf
	printf '%s\n' '[main]' '[fedora]' name=fedora "baseurl=$url" >/etc/dnf/dnf.conf
	cover /etc/os-release ID=fedora VERSION_ID=43
}

play_arch() {
	local name whole=/ xz=xz
	local -A needs=([qemu-system-x86]='glibc qemu-common seabios' [glibc]=filesystem [linux]=mkinitcpio)
	lay_out_tools qemu-system-x86 glibc qemu-common seabios usr/lib
	put busybox usr/bin "$lab/root/bin/busybox"
	lay_out_modules linux usr/lib/modules linux zstd -q1 --rm
	put linux "usr/lib/modules/$version" "$lab/vmlinuz"
	mkdir -p packages/filesystem/usr
	ln -s bin packages/filesystem/usr/sbin
	make_key
	for name in $(cd packages && echo *); do
		{
			printf '%s\n' "pkgname = $name" 'pkgver = 1-1' 'arch = x86_64'
			[ -z "${needs[$name]:-}" ] || tr ' ' '\n' <<<"${needs[$name]}" | sed 's/^/depend = /'
		} >"packages/$name/.PKGINFO"
		tar -c -C "packages/$name" .PKGINFO usr | zstd -q1 -o "served/$name-1-1-x86_64.pkg.tar.zst"
		gpg --detach-sign "served/$name-1-1-x86_64.pkg.tar.zst"
	done
	repo-add --quiet served/core.db.tar.gz served/*.zst
	# As pacman-key leaves its own.
	gpg --quiet --check-trustdb
	echo $'no-permission-warning\nlock-never' >"$GNUPGHOME/gpg.conf"
	chmod -R go+rX "$GNUPGHOME"
	cover /etc/pacman.conf '[options]' 'Architecture = auto' "GPGDir = $GNUPGHOME" \
		'SigLevel = Required DatabaseOptional' '[core]' "Server = $url"
	cover /etc/os-release ID=arch
}

if [ -z "${url:-}" ]; then
	mkdir served covers cache
	chown $USER_ID cache
	"$build/bin/tinyvm-lab" --fresh --no-net -- true
	python3 -um http.server --bind 127.0.0.1 --directory served 0 &>requests &
	trap 'kill $!; gpgconf --homedir "$work/gnupg" --kill all' EXIT
	until port=$(grep -oP 'port \K[0-9]+' requests); do kill -0 $! && sleep 0.1; done
	cd "$OLDPWD"
	url=http://127.0.0.1:$port unshare --mount "$0" "$@"
	exit
fi

lab=$(printf '%s\n' "${XDG_CACHE_HOME:-$HOME/.cache}"/tinyvm/lab/tools-* | tail -n 1)
version=$(ls "$lab/modules/lib/modules")
cp -a "$build"/{bin,libexec,share} .
"play_$family"
answer=$(setpriv --reuid $USER_ID --regid $USER_ID --clear-groups \
	env -i PATH="$work/bin:/usr/bin" HOME="$work/cache" \
	tinyvm-lab --fresh --no-net -- tinyvm run --cpus 2 --mem 128M --boot-timeout 10m busybox -- nproc) ||
	{ cat cache/.cache/tinyvm/lab/*.log && exit 1; }
grep -o 'GET \S*' requests
[ "$answer" = 2 ]
