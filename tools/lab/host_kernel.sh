# Turns a distribution's kernel and modules into what the emulated host boots. fetch.sh sources it,
# and sets $arch and $tools.
# shellcheck shell=bash disable=SC2154

BOOT_MODULES=(virtio_pci virtio_console 9pnet_virtio 9p virtio_blk ext4 tun fuse)
# With those that they need. Drivers for real hardware are most of a kernel's package.
KEPT_MODULES='^kernel/((arch|crypto|fs|lib|net|virt)/|drivers/(block|char|net|vhost|virtio)/[^/]*$)'
# What init.sh runs.
APPLETS=(chmod chown chroot cpio insmod ip modprobe mount sh switch_root usleep)

# tool NAME ARGUMENT... runs a program that was fetched, or else the machine's own.
tool() {
	local program=$1 path
	[[ $program != depmod && $program != modinfo ]] || program=kmod
	path=$tools/root/usr/bin/$program
	[ -e "$path" ] || path=$(type -P "$program")
	"$tools/loader/tool" --library-path "$tools/lib" --argv0 "$1" "$path" "${@:2}"
}

# Decompressing itself would cost the emulated CPU a second at every boot. The setup header gives
# the payload's place (Documentation/arch/x86/boot.rst); its last four bytes are a length.
extract_vmlinux() {
	local sectors offset length
	sectors=$(od -An -tu1 -j $((0x1f1)) -N 1 "$1")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N 8 "$1")
	dd if="$1" of=payload bs=1M iflag=skip_bytes,count_bytes \
		skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4))
	tool zstd -dc <payload >vmlinux || tool xz -dc <payload >vmlinux || : >vmlinux
	rm payload
	# QEMU starts an ELF kernel only at a PVH entry, which this note names.
	grep -qaP '\x12\x00\x00\x00Xen\x00' vmlinux || cp "$1" vmlinux
}

# take_modules DIRECTORY FILE... copies them uncompressed, since not every BusyBox reads every format.
take_modules() {
	local files
	(cd "$1" && cp --parents -t "$OLDPWD/$tree" "${@:2}")
	mapfile -t files < <(find "$tree" -name '*.ko.xz')
	((${#files[@]} == 0)) || tool xz -d "${files[@]}"
	mapfile -t files < <(find "$tree" -name '*.ko.zst')
	((${#files[@]} == 0)) || tool zstd -dq --rm "${files[@]}"
}

# Prints the files, of those on stdin, that the modules taken so far need and that are not among them.
lacking_modules() {
	local files
	mapfile -t files < <(find "$tree" -name '*.ko')
	awk '{ name = $0; sub(/.*\//, "", name); sub(/\.ko.*/, "", name); gsub(/-/, "_", name) }
		FILENAME == ARGV[1] { needed[name] }
		FILENAME == ARGV[2] { delete needed[name] }
		FILENAME == ARGV[3] && name in needed' \
		<(tool modinfo -F depends "${files[@]}" | tr , '\n') <(printf '%s\n' "${files[@]}") -
}

copy_modules() {
	local all files
	mkdir -p "$tree"
	cp "$1"/modules.{builtin,order}* "$tree"
	all=$(find "$1" -type f -regextype posix-extended -regex '.*\.ko(\.xz|\.zst)?' -printf '%P\n')
	mapfile -t files < <(grep -E "$KEPT_MODULES" <<<"$all")
	while ((${#files[@]})); do
		take_modules "$1" "${files[@]}"
		mapfile -t files < <(lacking_modules <<<"$all")
	done
	tool depmod -b modules "${tree##*/}"
}

has_module() { grep -qE "^[^:]*/$1\.ko" "$tree"/modules.{dep,builtin}; }

# Puts modules in the initramfs, numbered so that each follows what it needs.
add_modules() {
	local directory=initramfs/$1 name file
	mkdir -p "$directory"
	for name in "${@:2}"; do
		has_module "$name" || die "Linux ${tree##*/} has no $name, which the lab needs; give another --kernel"
	done
	for name in "${@:2}"; do
		sed -nE "\#^[^:]*/$name\.ko:#s/://p" "$tree/modules.dep" | tr ' ' '\n' | tac
	done | awk 'NF && !seen[$0]++ { print 100 + NR, $0 }' | while read -r name file; do
		cp "$tree/$file" "$directory/$name-${file##*/}"
	done
}

make_initramfs() {
	local modules=("${BOOT_MODULES[@]}")
	# Before Linux 6.15, ext4 asks for it only when it mounts.
	! has_module crc32c_generic || modules+=(crc32c_generic)
	[ "$arch" != x86_64 ] || modules+=(kvm-amd)
	mkdir -p initramfs/{bin,dev,machine,proc,sys}
	cp modules/bin/busybox initramfs/bin/
	ln -s busybox initramfs/bin/sh
	add_modules boot-modules "${modules[@]}"
	add_modules net-modules virtio_net
	(cd initramfs && find . | "$tools/root/bin/busybox" cpio -o -H newc -R 0:0) >base.cpio
	rm -r initramfs
}

# prepare_host_kernel DIRECTORY BUSYBOX takes a directory that is laid out as / is.
prepare_host_kernel() {
	local applet applets image version modules
	applets=$("$tools/root/bin/busybox" --list)
	for applet in "${APPLETS[@]}"; do
		grep -qx "$applet" <<<"$applets" || die "this distribution's BusyBox has no $applet; run the lab in a Debian container"
	done
	modules=$(compgen -G "$1/lib/modules/*/modules.builtin" || compgen -G "$1/usr/lib/modules/*/modules.builtin") ||
		die "$1 has no lib/modules/VERSION; give --kernel a directory in which a kernel was installed"
	modules=$(sort -V <<<"$modules" | tail -n 1)
	modules=${modules%/*}
	version=${modules##*/}
	tree=modules/lib/modules/$version
	image=$(first_of "$1/boot/vmlinuz-$version" "$modules/vmlinuz")
	cp "$image" vmlinuz
	if [ "$arch" = x86_64 ]; then extract_vmlinux vmlinuz; else ln -s vmlinuz vmlinux; fi
	mkdir -p modules/{bin,proc}
	cp "$2" modules/bin/
	copy_modules "$modules"
	make_initramfs
}
