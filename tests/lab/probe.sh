#!/usr/bin/env bash
# Runs in the lab for command.bats, and writes what it finds to files in the working directory.

printf '%s\0' "$@" >arguments
cat "/proc/$$/environ" >environment
{ id -u && id -g && id -G && umask && pwd; } >identity
tee "$TMPDIR/input"
tac "$TMPDIR/input" >/dev/stderr

# 0xAE00 and 0xAE01 are KVM_GET_API_VERSION and KVM_CREATE_VM.
perl -e 'open(KVM, "+<", "/dev/kvm") && ioctl(KVM, 0xAE00, 0) == 12 && ioctl(KVM, 0xAE01, 0) &&
	print "made a VM\n"' >kvm
cat /sys/module/kvm_amd/parameters/npt >>kvm
# mmap(NULL, 64 GiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
perl -e 'print syscall(9, 0, 64 << 30, 3, 0x4022, -1, 0) == -1 ? "refused" : "mapped"' >mapping
cat /sys/kernel/mm/transparent_hugepage/enabled >huge-pages
stat -f -c %T "$TINYVM_HOME" "$TMPDIR" /dev/shm /dev/pts /sys/fs/cgroup >file-systems
{ ip -br address && ip route && cat /etc/resolv.conf; } >network
unshare --user --map-root-user --net sh -c 'ip link add near type veth peer name far &&
	ip link add switch type bridge && ip tuntap add tap mode tap && ip -br link' >namespace
echo remembered >"$TINYVM_HOME/note"

setsid sleep 1000 &
exit 42
