#!/usr/bin/env bash
# Makes a small ext4 root image from the machine's static BusyBox, without root or loop mounts.
#
#   busybox-image.sh OUTPUT [OVERLAY_DIR]
#
# OVERLAY_DIR is copied over the tree. /home/user belongs to `user` (uid 1000) and the rest to
# root. BUSYBOX names another static BusyBox.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "busybox-image.sh: $*" >&2
	exit 1
}

add_directories() {
	mkdir -p "$tree"/{bin,dev,etc,home/user,mnt,opt,proc,root,run,sbin,sys,tmp} \
		"$tree"/usr/{bin,sbin,local/bin} "$tree"/var/{log,tmp}
	chmod 700 "$tree/root"
	chmod 1777 "$tree/tmp" "$tree/var/tmp"
	ln -s ../run "$tree/var/run"
}

add_busybox() {
	local applet
	install -m 755 "$busybox" "$tree/bin/busybox"
	# One for another architecture cannot be asked, and has the same applets as the machine's.
	for applet in $("$tree/bin/busybox" --list-full 2>/dev/null || busybox --list-full); do
		[ -e "$tree/$applet" ] || ln -s /bin/busybox "$tree/$applet"
	done
}

add_accounts() {
	cat >"$tree/etc/passwd" <<-END
		root:x:0:0:root:/root:/bin/sh
		user:x:1000:1000:user:/home/user:/bin/sh
		nobody:x:65534:65534:nobody:/nonexistent:/bin/false
	END
	printf '%s\n' root:x:0: tty:x:5: user:x:1000: nogroup:x:65534: >"$tree/etc/group"
}

# Unlike cp, tar replaces an applet's link instead of writing through it, and can leave the modes
# of / and /tmp alone.
add_overlay() {
	tar -C "$overlay" -c . | tar -C "$tree" -xp --no-same-owner --no-overwrite-dir ||
		die "cannot copy $overlay into the image"
}

# mke2fs copies the builder's own ids, and only root could change them in the tree.
ownership_commands() {
	local path id
	while IFS= read -rd '' path; do
		[[ $path != *$'\n'* ]] || die "a name in $overlay has a line break; rename it"
		case $path in
		home/user | home/user/*) id=1000 ;;
		*) id=0 ;;
		esac
		path=\"/${path//\"/\"\"}\"
		printf 'set_inode_field %s %s %s\n' "$path" uid $id "$path" gid $id
	done < <(find "$tree" -printf '%P\0')
}

make_filesystem() {
	local complaints
	truncate -s 256M "$work/image"
	mke2fs -q -t ext4 -T default -b 4096 -m 0 -L tinyvm -d "$tree" \
		-E lazy_itable_init=0,lazy_journal_init=0,no_copy_xattrs "$work/image" ||
		die "cannot make the file system; it holds about 230 MiB"
	ownership_commands >"$work/commands"
	# debugfs exits with 0 whatever happens. Its first line is a banner.
	complaints=$(debugfs -w -f "$work/commands" "$work/image" 2>&1 >/dev/null | sed 1d)
	[ -z "$complaints" ] || die "cannot set the owners of files: $complaints"
}

clean_up() {
	chmod -R u+rwX "$work"
	rm -rf "$work" "$partial"
}

[[ $# -ge 1 && $# -le 2 && $1 != -* ]] || die "usage: busybox-image.sh OUTPUT [OVERLAY_DIR]"
output=$1
overlay=${2:-}
[ ! -e "$output" ] || [ -f "$output" ] || die "$output is not a regular file; name the image to make"
[ -z "$overlay" ] || [ -d "$overlay" ] || die "the overlay $overlay is not a directory"
busybox=$(command -v "${BUSYBOX:-busybox}") ||
	die "${BUSYBOX:-busybox} is missing; install a static BusyBox (busybox-static on Debian), or set BUSYBOX to a static one"
! ldd "$busybox" 2>/dev/null | grep -q '\.so' ||
	die "$busybox needs shared libraries; install a static BusyBox (busybox-static on Debian), or set BUSYBOX to a static one"
hash mke2fs debugfs 2>/dev/null || die "mke2fs or debugfs is missing; install e2fsprogs"

partial=$output.partial.$$
work=$(mktemp -d)
tree=$work/tree
trap clean_up EXIT

add_directories
add_busybox
add_accounts
[ -z "$overlay" ] || add_overlay
make_filesystem
mkdir -p "$(dirname "$output")"
cp --sparse=always "$work/image" "$partial"
mv "$partial" "$output"
