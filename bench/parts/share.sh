# shellcheck shell=bash
# git status, unpacking and rm -r: on a share, on the guest's own disk, and on QEMU's 9p.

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
if have qemu-system-x86_64; then
	DRAIN=1 qemu_line qemu-system-x86_64 /opt/9p/vmlinux 1G /images/tools.img 'sh /bench/bare.sh share /mnt' \
		-drive id=files,if=none,format=raw,readonly=on,file=/images/files.tar \
		-device virtio-blk-device,drive=files \
		-fsdev local,id=share,path=/tmp/share,security_model=none \
		-device virtio-9p-device,fsdev=share,mount_tag=share
	guest_figures 'QEMU microvm, 9p' "${line[@]}"
fi
rm -rf /tmp/share
