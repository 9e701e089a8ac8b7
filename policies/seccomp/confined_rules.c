/* What a confined command may not do, though the allow-list lets it: with no namespaces, these
 * calls reach the caller's files, processes and sockets, and Landlock does not see them. Data
 * alone.
 *
 * The first rule that matches decides, and the allow-list has its say as well. */
#include "policies/seccomp/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/ioprio.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <linux/termios.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define BROKER SECCOMP_RET_USER_NOTIF /* policies/broker/ answers */

#define XATTR_CALLS                                                                              \
    "getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat listxattr " \
    "llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat"
#define SCHEDULING_CALLS "sched_setaffinity sched_setparam sched_setattr sched_setscheduler"
/* By where the signal is among their arguments. */
#define SIGNAL_SECOND "kill tkill rt_sigqueueinfo"
#define SIGNAL_THIRD "tgkill rt_tgsigqueueinfo"
/* Set in SOCK_DGRAM and SOCK_RAW, and not in SOCK_STREAM or SOCK_SEQPACKET. */
#define DATAGRAM_BIT 2
#define SET_DELEGATION 1040 /* F_SETDELEG; later than the headers */

/* clang-format off */
const struct rule confined_rules[] = {
    /* ---- Files ---- */

    /* Landlock asks nothing of an open for neither reading nor writing (both bits set), and before
     * ABI 3 lets an open for reading truncate. A filter cannot read the flags of openat2. */
    {EVERY_VARIANT, FAIL(EACCES), "open", {{1, HAS_ANY_BIT, O_WRONLY}, {1, HAS_ANY_BIT, O_RDWR}}},
    {EVERY_VARIANT, FAIL(EACCES), "openat", {{2, HAS_ANY_BIT, O_WRONLY}, {2, HAS_ANY_BIT, O_RDWR}}},
    {EVERY_VARIANT, FAIL(EACCES), "open", {{1, HAS_NO_BIT, O_ACCMODE}, {1, HAS_ANY_BIT, O_TRUNC}}},
    {EVERY_VARIANT, FAIL(EACCES), "openat", {{2, HAS_NO_BIT, O_ACCMODE}, {2, HAS_ANY_BIT, O_TRUNC}}},
    {CONFINED_PROGRAM, FAIL(ENOSYS), "openat2"},
    {CONFINED_UNSCOPED, BROKER, "truncate"},

    {EVERY_VARIANT, BROKER,
     "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat"},
    {EVERY_VARIANT, FAIL(EOPNOTSUPP), XATTR_CALLS},
    /* A lease or a delegation makes another's open wait. */
    {EVERY_VARIANT, FAIL(EACCES), "fcntl", {{1, IS, SET_DELEGATION}}},
    {EVERY_VARIANT, FAIL(EACCES), "fcntl", {{1, IS, F_SETLEASE}}},

    /* Not guards: the broker gives a truthful answer, a private /dev/shm, and terminals. */
    {EVERY_VARIANT, BROKER, "access", {{1, HAS_ANY_BIT, W_OK}}},
    {EVERY_VARIANT, BROKER, "faccessat faccessat2", {{2, HAS_ANY_BIT, W_OK}}},
    {CONFINED_PROGRAM, BROKER, "open", {{1, HAS_ANY_BIT, O_RDWR}}},
    {CONFINED_PROGRAM, BROKER, "openat", {{0, IS, (uint32_t)AT_FDCWD}, {2, HAS_ANY_BIT, O_RDWR}}},
    {CONFINED_PROGRAM, BROKER, "link unlink"},
    {CONFINED_PROGRAM, BROKER, "linkat unlinkat", {{0, IS, (uint32_t)AT_FDCWD}}},

    /* Filesystems change files through a descriptor that is open for reading, so this is a list of
     * the harmless: terminals, questions about sockets and files, and copies into a writable file. */
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, AT_LEAST, TCGETS}, {1, AT_MOST, FIOQSIZE}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, AT_LEAST, TCSETS2}, {1, AT_MOST, TCSETSF2}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, TCGETS2}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, TIOCGPTN}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, TIOCSPTLCK}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, TIOCSIG}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, AT_LEAST, SIOCGIFNAME}, {1, AT_MOST, SIOCGIFTXQLEN}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, FS_IOC_GETFLAGS}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, FS_IOC_FIEMAP}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, FICLONE}}},
    {EVERY_VARIANT, ALLOW, "ioctl", {{1, IS, FICLONERANGE}}},
    {EVERY_VARIANT, FAIL(ENOTTY), "ioctl"},

    /* ---- Processes ---- */

    /* With a scope, a signal can reach nothing outside, and init blocks all but two. */
    {EVERY_VARIANT, BROKER, SIGNAL_SECOND, {{1, IS, SIGKILL}}},
    {EVERY_VARIANT, BROKER, SIGNAL_SECOND, {{1, IS, SIGSTOP}}},
    {EVERY_VARIANT, BROKER, SIGNAL_THIRD, {{2, IS, SIGKILL}}},
    {EVERY_VARIANT, BROKER, SIGNAL_THIRD, {{2, IS, SIGSTOP}}},
    {CONFINED_UNSCOPED, BROKER, SIGNAL_SECOND " " SIGNAL_THIRD},
    /* The broker cannot see whom these name. Programs fall back to kill and F_SETOWN. */
    {EVERY_VARIANT, FAIL(ENOSYS), "pidfd_send_signal"},
    {EVERY_VARIANT, FAIL(EINVAL), "fcntl", {{1, IS, F_SETOWN_EX}}},
    {EVERY_VARIANT, BROKER, "fcntl", {{1, IS, F_SETOWN}}},

    {EVERY_VARIANT, BROKER, "prlimit64 " SCHEDULING_CALLS, {{0, IS_NOT, 0}}},
    {EVERY_VARIANT, FAIL(EPERM), "setpriority", {{0, IS, PRIO_USER}}},
    {EVERY_VARIANT, FAIL(EPERM), "ioprio_set", {{0, IS, IOPRIO_WHO_USER}}},
    {EVERY_VARIANT, BROKER, "setpriority ioprio_set", {{1, IS_NOT, 0}}},
    /* Always granted. Once init has stopped answering, no process can leave a group that is killed. */
    {EVERY_VARIANT, BROKER, "setsid setpgid"},

    /* These objects have one name space for the machine, and no owner but the caller's uid. */
    {EVERY_VARIANT, FAIL(ENOSYS),
     "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl "
     "mq_open mq_unlink"},
    /* Once init is gone, a listener of the command's own could answer in its place. */
    {EVERY_VARIANT, FAIL(EBUSY), "seccomp", {{1, HAS_ANY_BIT, SECCOMP_FILTER_FLAG_NEW_LISTENER}}},

    /* ---- Sockets ---- */

    /* A unix datagram socket can send to any path, connected or not. */
    {EVERY_VARIANT, FAIL(EACCES), "socket socketpair", {{0, IS, AF_UNIX}, {1, HAS_ANY_BIT, DATAGRAM_BIT}}},
    {EVERY_VARIANT, ALLOW, "socket", {{0, IS, AF_NETLINK}, {2, IS, NETLINK_ROUTE}}},
    {EVERY_VARIANT, FAIL(EPROTONOSUPPORT), "socket", {{0, IS, AF_NETLINK}}},
    {EVERY_VARIANT, BROKER, "socket bind listen connect"},
    /* The connection to the proxy is a unix socket, and clients give up if TCP's options fail. */
    {CONFINED_PROXY, PRETEND, "setsockopt", {{1, IS_NOT, SOL_SOCKET}}},
};
/* clang-format on */

const size_t confined_rule_count = COUNT(confined_rules);
