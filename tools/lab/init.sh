#!/bin/sh
# The emulated host's /init: it loads KVM, mounts the real machine's files as the root, and hands
# over to the agent. It runs under BusyBox.
set -eu

ROOT=/machine
LAB=/run/lab
PATH=/bin
# tinyvm's own guests have 10.0.2.0/24. lab.sh gives QEMU the same network.
NET=10.213.0

# The relay quotes this line. The pause lets the console drain before the kernel panics.
trap 'echo "lab-init: cannot $step"; sleep 1' EXIT

load_modules() {
	for module in "/$1"/*; do
		[ ! -e "$module" ] || insmod "$module"
	done
}

# Any weaker caching makes programs start two to three times slower. The agent syncs at the end.
mount_root() {
	mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,noatime machine $ROOT
	mkdir /modules
	mount --bind "$ROOT$kernel/modules" /modules
	# The machine's own programs cannot run on another architecture.
	[ ! -d "$ROOT$tools/user" ] || mount --bind "$ROOT$tools/user/usr" $ROOT/usr
	mount -t tmpfs -o mode=755 run $ROOT/run
	mkdir -p $ROOT$LAB/home $ROOT$LAB/tmp $ROOT$LAB/modules "$ROOT/run/user/${owner%:*}"
	mount --move /modules $ROOT$LAB/modules
	chown "$owner" "$ROOT/run/user/${owner%:*}"
}

mount_disks() {
	mount -t ext4 -o noatime,noinit_itable,discard /dev/vda $ROOT$LAB/home
	mount -t ext4 -o noatime,noinit_itable,discard /dev/vdb $ROOT$LAB/tmp
	rmdir $ROOT$LAB/home/lost+found $ROOT$LAB/tmp/lost+found 2>/dev/null || true
	chown "$owner" $ROOT$LAB/home
	chmod 1777 $ROOT$LAB/tmp
}

fill_dev() {
	mkdir /dev/pts /dev/shm
	mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
	mount -t tmpfs -o size=90% shm /dev/shm
	ln -s /proc/self/fd /dev/fd
	ln -s fd/0 /dev/stdin
	ln -s fd/1 /dev/stdout
	ln -s fd/2 /dev/stderr
	chmod 666 /dev/kvm /dev/net/tun /dev/fuse
}

# The kernel loads veth, bridge and the like on demand, from the lab's own modules.
tune_kernel() {
	cp /bin/busybox /lab-agent $ROOT$LAB/
	cat >$ROOT$LAB/modprobe <<-EOF
		#!$LAB/busybox sh
		exec $LAB/busybox chroot $LAB/modules /bin/busybox modprobe "\$@"
	EOF
	chmod 755 $ROOT$LAB/modprobe
	mount -t proc proc $ROOT$LAB/modules/proc
	echo $LAB/modprobe >/proc/sys/kernel/modprobe
	echo 1 >/proc/sys/vm/overcommit_memory
	echo "$host_name" >/proc/sys/kernel/hostname
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
}

start_network() {
	load_modules net-modules
	ip address add $NET.15/24 dev eth0
	ip link set eth0 up
	ip route add default via $NET.2
	# A resolver's file under /run is made anew there; any other is covered, never written.
	case $resolv_conf in
	/run/*)
		mkdir -p "$ROOT${resolv_conf%/*}"
		echo "nameserver $NET.3" >"$ROOT$resolv_conf"
		;;
	*)
		echo "nameserver $NET.3" >$ROOT$LAB/resolv.conf
		[ ! -e "$ROOT$resolv_conf" ] || mount --bind $ROOT$LAB/resolv.conf "$ROOT$resolv_conf"
		;;
	esac
}

step='read its settings'
{
	read -r owner
	read -r host_name
	read -r network
	read -r resolv_conf
	IFS= read -r tools
	IFS= read -r kernel
} </settings
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mount -t sysfs sys /sys

step='load KVM and the drivers'
load_modules boot-modules
step="mount the machine's files"
mount_root
step='mount the disks; if this lasts, remove the home.img in the cache'
mount_disks
step='set up the system'
fill_dev
tune_kernel
step='set up the network'
ip link set lo up
[ "$network" = no ] || start_network

step='enter the root'
until set -- /dev/vport* && [ -e "$1" ]; do
	usleep 10000
done
for directory in dev sys proc; do
	mount --move /$directory $ROOT/$directory
done
# After a mere chroot the kernel would refuse to make user namespaces.
exec /bin/busybox switch_root $ROOT $LAB/lab-agent "$1" $LAB/home
