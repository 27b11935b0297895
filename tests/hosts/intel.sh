#!/usr/bin/env bash
# Runs smoke.sh on an Intel host with two CPUs, which Bochs emulates, an instruction of each in turn.
#
#   intel.sh TINYVM KERNEL WORK
#
# TINYVM is an unpacked tarball, KERNEL a kernel's directory in the lab's cache, and WORK an empty
# directory. Bochs has no virtio, so everything is in one initramfs on a CD.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

HERE=$(realpath "${BASH_SOURCE[0]%/*}")
RESTORE_COUNT=20
LIMIT=2h
tinyvm=$(realpath "$1") kernel=$(realpath "$2")
cd "$3"

# The BIOS reads the CD slowly, so what smoke.sh does not use stays out.
add_tinyvm() {
	local image=root/tinyvm/share/tinyvm/images/busybox.img
	mkdir root/tinyvm
	tar -cS -C "$tinyvm" --exclude={doc,include,min,containers,bzImage} \
		--exclude={'skopeo*','libicu*','libtinyvm*','lab-*','tinyvm-import','tinyvm-tar'} . | tar -x -C root/tinyvm
	resize2fs -f "$image" 32M &>/dev/null
	truncate -s 32M "$image"
}

make_root() {
	local name
	mkdir -p root/{bin,dev,proc,sys,tmp,modules}
	cp "$kernel/modules/bin/busybox" root/bin
	cp "$HERE/smoke.sh" root
	for name in irqbypass kvm kvm-intel; do
		find "$kernel/modules" -name $name.ko -exec cp {} root/modules \;
	done
	install /dev/stdin root/init <<-END
		#!/bin/busybox sh
		export PATH=/tinyvm/bin:/bin TINYVM_HOME=/tmp/home TINYVM_LAB=wall
		/bin/busybox --install -s /bin
		mount -t proc proc /proc
		mount -t sysfs sys /sys
		mount -t devtmpfs dev /dev
		mount -t tmpfs tmp /tmp
		ip link set lo up
		for name in irqbypass kvm kvm-intel; do insmod /modules/\$name.ko; done
		grep -q GenuineIntel /proc/cpuinfo && [ \$(nproc) = 2 ] && sh /smoke.sh $RESTORE_COUNT
		echo "smoke.sh ended with status \$?"
		sleep 1
		poweroff -f
	END
	add_tinyvm
}

make_cd() {
	mkdir cd
	(cd root && find . | cpio --quiet -o -H newc -R 0:0) >cd/initrd
	cp "$kernel/vmlinuz" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd
	cat >cd/isolinux.cfg <<-END
		default linux
		label linux
		kernel vmlinuz
		append initrd=initrd console=ttyS0,115200 quiet mitigations=off nokaslr cryptomgr.notests init_on_alloc=0
	END
	xorriso -as mkisofs -quiet -o cd.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 \
		-boot-info-table cd 2>/dev/null
}

# Skylake's model has a CPUID leaf 0x16 that distorts time.
configure_bochs() {
	cat >bochsrc <<-END
		cpu: model=corei7_haswell_4770, count=2, quantum=16, ips=200000000, ignore_bad_msrs=1
		megs: 1024
		romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
		clock: sync=none
		display_library: term
		ata0-master: type=cdrom, path=cd.iso, status=inserted
		boot: cdrom
		com1: enabled=1, mode=file, dev=console
		speaker: enabled=0
		sound: driver=dummy
		log: /dev/null
		panic: action=fatal
	END
	# Debian's build starts in its debugger.
	printf '%s\n' c q >debugger
}

# Bochs draws the display on a terminal of its own, and stops when nobody reads that.
drain_display() {
	local terminal
	until terminal=$(grep -soP 'connected to screen "\K[^"]+' screen); do sleep 1; done
	stty -F "$terminal" raw -echo
	exec cat "$terminal" &>/dev/null
}

make_root
make_cd
configure_bochs
: >console
drain_display &
trap 'kill $! 2>/dev/null || true' EXIT
# Its debugger needs a terminal. It takes the power-off for a panic, so its status says nothing.
TERM=xterm timeout -k 10 $LIMIT script -qfc 'bochs -q -f bochsrc -rc debugger' screen </dev/null >/dev/null || true
tr -d '\r' <console
grep -q '^smoke.sh ended with status 0' console
grep -q '^ok  *parallel' console
