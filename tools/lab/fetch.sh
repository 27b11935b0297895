#!/usr/bin/env bash
# Fetches QEMU, a host kernel and BusyBox from the machine's Debian mirror, and unpacks them.
#
#   lab-fetch DIRECTORY
#
# It needs no root and installs nothing. DIRECTORY appears whole or not at all, and holds:
#   root/        QEMU, and the libraries and tools that the machine lacks
#   vmlinux      the kernel, uncompressed
#   modules/     a root for BusyBox's modprobe
#   base.cpio    the part of the initramfs that never changes
set -Eeuo pipefail

KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
BOOT_MODULES=(9pnet_virtio 9p virtio_blk crc32c_generic ext4 tun kvm-amd)

die() {
	echo "tinyvm-lab: $*" >&4
	exit 125
}

failed() {
	((BASH_SUBSHELL == 0)) || exit 1
	die "cannot fetch the lab: $(grep -m 1 '^E:' "$log" || tail -n 1 "$log"); the log is $log"
}

# Debian 12's own QEMU 7.2 hangs guests that have two vCPUs, so it takes the backport.
choose_suites() {
	local ID='' VERSION_ID='' VERSION_CODENAME=''
	# shellcheck source=/dev/null
	[ ! -r /etc/os-release ] || . /etc/os-release
	if [ "$ID" != debian ] || ((${VERSION_ID:-99} < 12)) ||
		[ "$(dpkg --print-architecture)" != amd64 ]; then
		die "the lab fetches QEMU 10, Linux 6.12 and BusyBox with apt, which takes Debian 12" \
			"or later on x86-64; run it in a Debian container"
	fi
	[ -r "$KEYRING" ] || die "$KEYRING is missing; install debian-archive-keyring"
	release=$VERSION_CODENAME
	suite=$release
	[ "$VERSION_ID" != 12 ] || suite=$release-backports
}

# Before the first `apt-get update` nothing says which source is Debian's; its signature will.
# shellcheck disable=SC2016 # apt expands these
list_mirrors() {
	{
		apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $release"
		apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Component: main' |
			sed -nE "s/ ($release|(old)*stable|testing|unstable|sid)$//p"
	} | awk '!seen[$0]++'
}

# The machine's proxy and credentials apply; its sources, pins, lists and hooks do not.
configure_apt() {
	mkdir -p apt/lists/partial apt/archives/partial apt/empty
	cat >apt/config <<-EOF
		#clear APT::Update::Pre-Invoke;
		#clear APT::Update::Post-Invoke;
		#clear APT::Update::Post-Invoke-Success;
		APT::Default-Release "";
		APT::Sandbox::User "root";
		Acquire::Languages "none";
		Acquire::Retries "3";
		Dir::Cache "$PWD/apt";
		Dir::Cache::pkgcache "pkgcache.bin";
		Dir::Etc::preferences "/dev/null";
		Dir::Etc::preferencesparts "$PWD/apt/empty";
		Dir::Etc::sourcelist "$PWD/apt/sources.list";
		Dir::Etc::sourceparts "$PWD/apt/empty";
		Dir::State::lists "$PWD/apt/lists";
	EOF
}

private() { "$1" -c apt/config "${@:2}"; }

update_lists() {
	local mirrors mirror
	mapfile -t mirrors < <(list_mirrors)
	((${#mirrors[@]})) || die "apt's sources name no mirror of Debian $release; add one"
	for mirror in "${mirrors[@]}"; do
		printf '%s\n' "$release" "$suite" | uniq |
			sed "s|^|deb [arch=amd64 signed-by=$KEYRING] $mirror |; s|$| main|" >apt/sources.list
		if private apt-get update --error-on=any; then return; fi
	done
	failed
}

download() {
	local qemu=(qemu-system-x86 qemu-system-common qemu-system-data seabios) lacking kernel
	lacking=$(private apt-get install --simulate --no-install-recommends -t "$suite" \
		qemu-system-x86 zstd | awk '$1 == "Inst" && $2 ~ /^(lib|zlib|zstd)/ { print $2 }')
	kernel=$(private apt-cache show "linux-image-amd64/$suite" |
		sed -nE 's/^Depends:.*(linux-image-[0-9][^ ,]*).*/\1-unsigned/p' | sed -n 1p)
	private apt-get download "$kernel/$suite"
	mv linux-image-*.deb kernel.package
	# shellcheck disable=SC2086 # one package a word
	private apt-get download -t "$suite" "${qemu[@]/%//$suite}" "busybox-static/$release" $lacking
}

unpack() {
	local package
	for package in *.deb; do
		dpkg-deb -x "$package" root
	done
	rm -rf root/usr/share/{doc,man,locale}
	mkdir -p modules/bin modules/proc modules/lib
	cp "$(find root -type f -path '*/bin/busybox')" modules/bin/busybox
	dpkg-deb -x kernel.package kernel
	mv "$(find kernel -maxdepth 3 -type d -path '*/lib/modules')" modules/lib/
}

# Decompressing itself would cost the emulated CPU a second at every boot. The setup header gives
# the payload's place (Documentation/arch/x86/boot.rst); its last four bytes are a length.
extract_vmlinux() {
	local image sectors offset length
	image=$(find kernel -type f -name 'vmlinuz*')
	sectors=$(od -An -tu1 -j $((0x1f1)) -N 1 "$image")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N 8 "$image")
	dd if="$image" of=payload bs=1M iflag=skip_bytes,count_bytes \
		skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4))
	PATH=$PATH:$PWD/root/usr/bin LD_LIBRARY_PATH=$PWD/root/usr/lib/x86_64-linux-gnu \
		zstd -dc <payload >vmlinux || modules/bin/busybox xzcat <payload >vmlinux
}

# Drivers for real hardware are most of the package, and most of depmod's time.
index_modules() {
	tree=$(echo modules/lib/modules/*)
	rm -rf "$tree/kernel/sound"
	find "$tree/kernel/drivers" -type f -regextype posix-extended \
		! -regex '.*/drivers/((block|char|net|vhost|virtio)/[^/]*|crypto/ccp/.*)' -delete
	modules/bin/busybox depmod -b modules "${tree##*/}"
}

# Puts modules in the initramfs, uncompressed and numbered so that each follows what it needs.
add_modules() {
	local directory=initramfs/$1 name file
	mkdir -p "$directory"
	for name in "${@:2}"; do
		grep -E "^[^:]*/$name\.ko[^:]*:" "$tree/modules.dep" | tr -d : | tr ' ' '\n' | tac ||
			grep -q "/$name\.ko" "$tree/modules.builtin"
	done | awk 'NF && !seen[$0]++ { print 100 + NR, $0 }' | while read -r name file; do
		modules/bin/busybox xzcat "$tree/$file" >"$directory/$name-$(basename "$file" .xz)"
	done
}

make_initramfs() {
	mkdir -p initramfs/{bin,dev,machine,proc,sys}
	cp modules/bin/busybox initramfs/bin/
	ln -s busybox initramfs/bin/sh
	add_modules boot-modules "${BOOT_MODULES[@]}"
	add_modules net-modules virtio_net
	(cd initramfs && find . | bin/busybox cpio -o -H newc -R 0:0) >base.cpio
}

exec 4>&2
[ $# -eq 1 ] || die "lab-fetch is internal; run tinyvm-lab"
result=$1
log=${result%/*}/fetch.log
choose_suites
exec 9>"${result%/*}/fetch.lock"
flock 9
[ ! -d "$result" ] || exit 0

echo "Fetching the lab, once: about 130 MB from Debian's mirror into ${result%/*}." >&2
echo "The lab is for trying and testing. It is not a security boundary." >&2
exec </dev/null >"$log" 2>&1
export LC_ALL=C
umask 022
trap failed ERR
trap 'rm -rf "$result.partial"' EXIT
rm -rf "$result.partial"
mkdir "$result.partial"
cd "$result.partial"
configure_apt
update_lists
download
unpack
extract_vmlinux
index_modules
make_initramfs
rm -rf apt kernel kernel.package payload initramfs ./*.deb
sync -f .
mv "$result.partial" "$result"
