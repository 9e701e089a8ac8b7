#!/bin/bash
# Runs the guest's command as root, and prints its status on the console for scripts/test-vm. This
# is process 1 of the bare system, and a service in the full one.
set -eu
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
{
    read -r repository
    read -r build
    read -r cgroups
    read -r system
} </guest/settings
mapfile -d '' arguments </guest/arguments

set_up_as_a_host() {
    mount -t proc proc /proc
    mount -t sysfs sys /sys
    mount -t devpts -o X-mount.mkdir,ptmxmode=666 devpts /dev/pts
    mount -t tmpfs -o X-mount.mkdir shm /dev/shm
    ln -s /proc/self/fd /dev/fd
    /guest/busybox ip link set lo up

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
}

[[ $system == full ]] || set_up_as_a_host
mkswap --quiet /dev/vdb
swapon /dev/vdb

cd "$repository"
status=0
HUTCH_TEST_GUEST=$cgroups HUTCH_TEST_BUILD=$build HUTCH_TEST_SLOWNESS=10 \
    "${arguments[@]}" </dev/null &>/dev/hvc0 || status=$?
echo "the tests ended with status $status" >/dev/console
/guest/busybox poweroff -n -f
