#!/bin/sh
# On Linux 6.13 and later, KVM starts a thread of its own at the first KVM_RUN. With each limit on
# processes, up to the first that is enough, a run must fail at once and not wait for its boot.
set -eu

group=/sys/fs/cgroup/limited
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir $group
named=no
for limit in $(seq 20); do
	echo "$limit" >$group/pids.max
	said=$(tinyvm run --cgroup $group --kernel min --mem 128M --net none --boot-timeout 5m busybox -- true 2>&1) && break
	echo "$limit: $said"
	case $said in
	*'not ready after'*) exit 1 ;;
	*'raise the limit on processes'*) named=yes ;;
	esac
done
[ $named = yes ] && [ "$limit" -lt 20 ]
