# shellcheck shell=bash
# git status, unpacking and rm -r: on a share, on the guest's own disk, and on virtiofsd under QEMU.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

fill_share() {
	rm -rf /tmp/share
	mkdir -p /tmp/share/repository
	tar -C /tmp/share/repository -xf /images/files.tar
	tar -C /tmp/share/repository -xf /images/git.tar
}

# The guests read the archives as raw disks, which keeps them off the file system being measured.
archives=(--disk /images/files.tar:ro --disk /images/git.tar:ro)

guest_figures "tinyvm, the guest's own disk" tinyvm run --start cold "${archives[@]}" --disk-size 16G /images/tools.img -- \
	sh /bench/share.sh /mnt
fill_share
guest_figures 'tinyvm, share' tinyvm run --start cold "${archives[@]}" --share /tmp/share:/mnt /images/tools.img -- \
	sh /bench/share.sh /mnt
if have qemu-system-x86_64 && have virtiofsd; then
	# Its default cache keeps names and attributes for 1 s, as a share's does.
	virtiofsd --socket-path /tmp/virtiofsd --shared-dir /tmp/share --sandbox none --log-level error &
	sleep 1
	DRAIN=1 qemu_line qemu-system-x86_64 "$KERNELS/default/vmlinux" 1G /images/tools.img 'sh /bench/bare.sh share /mnt' \
		-drive id=files,if=none,format=raw,readonly=on,file=/images/files.tar \
		-device virtio-blk-device,drive=files \
		-object memory-backend-memfd,id=ram,size=1G,share=on -M memory-backend=ram \
		-chardev socket,id=share,path=/tmp/virtiofsd -device vhost-user-fs-device,chardev=share,tag=share
	guest_figures 'virtiofsd, with QEMU microvm' "${line[@]}"
	kill $! 2>/dev/null || true
fi
rm -rf /tmp/share
