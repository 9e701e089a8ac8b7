#!/bin/bash
# Process 1 of the guest once its root is built: sets up what a host would have, runs pytest as
# root, and prints its status on the console for scripts/test-vm.
set -eu
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
{
    read -r repository
    read -r build
    read -r cgroups
} </guest/settings
mapfile -d '' arguments </guest/arguments

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devpts -o X-mount.mkdir,ptmxmode=666 devpts /dev/pts
mount -t tmpfs -o X-mount.mkdir shm /dev/shm
ln -s /proc/self/fd /dev/fd
/guest/busybox ip link set lo up
mkswap --quiet /dev/vdb
swapon /dev/vdb

if [[ $cgroups == v2 ]]; then
    mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
else
    mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
    for controllers in memory pids cpu,cpuacct freezer; do
        mount -t cgroup -o "X-mount.mkdir,$controllers" cgroup "/sys/fs/cgroup/$controllers"
    done
fi

# The kernel's modules are not in the host's /usr.
printf '#!/bin/sh\nexec /usr/sbin/modprobe --dirname /guest "$@"\n' >/guest/modprobe
chmod +x /guest/modprobe
echo /guest/modprobe >/proc/sys/kernel/modprobe

echo 'root:x:0:0::/root:/bin/bash' >/etc/passwd
echo 'root:x:0:' >/etc/group
echo '127.0.0.1 localhost' >/etc/hosts
touch /etc/subuid /etc/subgid

cd "$repository"
status=0
HUTCH_TEST_GUEST=$cgroups HUTCH_TEST_BUILD=$build HUTCH_TEST_SLOWNESS=10 \
    /usr/bin/python3 -m pytest --color=no "${arguments[@]}" </dev/null &>/dev/hvc0 || status=$?
echo "the tests ended with status $status"
/guest/busybox poweroff -n -f
