/* Which system calls a command may make. Data alone; compiled when hutch is built.
 *
 * The first rule that matches decides. A call that none matches fails with ENOSYS, as on a kernel
 * without it; under a user's profile, the profile decides it. */
#include "policies/seccomp/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define FIRST_UNMAPPED_ID 65536
#define UNCHANGED_ID UINT32_MAX
#define SETID_BITS (S_ISUID | S_ISGID)
#define CREATING (O_CREAT | (O_TMPFILE & ~O_DIRECTORY))
#define NEW_NAMESPACES                                                                            \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | \
     CLONE_NEWNET)
#define QUERY_PERSONALITY UINT32_MAX
#define PLAIN_PERSONALITIES ((uint32_t)(PER_LINUX32 | UNAME26 | ADDR_NO_RANDOMIZE))
#define ONLY_IN_SOCK_PACKET 8 /* a bit that no other type of socket has */
#define IO_URING "io_uring_setup io_uring_enter io_uring_register"

/* clang-format off */
const struct rule shipped_rules[] = {
    /* ---- The floor, which also lies under a user's profile ---- */

    /* Typing into a terminal. */
    {EVERY_VARIANT, FAIL(EPERM), "ioctl", {{1, IS, TIOCSTI}}},
    {EVERY_VARIANT, FAIL(EPERM), "ioctl", {{1, IS, TIOCLINUX}}},
    /* No namespace holds keys: the caller's session keyring is inherited, and the rest go by uid. */
    {EVERY_VARIANT, FAIL(EPERM), "add_key request_key keyctl"},

    {WITH_REAL_IDS, ALLOW, "chown fchown lchown fchownat"},
    /* The kernel refuses ids that are not mapped, which would stop apt, dpkg and tar. */
    {WITH_SINGLE_ID, PRETEND,
     "chown fchown lchown fchownat setuid setgid setreuid setregid setresuid setresgid setgroups"},
    {EVERY_VARIANT, PRETEND, "chown fchown lchown",
     {{1, AT_LEAST, FIRST_UNMAPPED_ID}, {1, IS_NOT, UNCHANGED_ID}}},
    {EVERY_VARIANT, PRETEND, "chown fchown lchown fchownat",
     {{2, AT_LEAST, FIRST_UNMAPPED_ID}, {2, IS_NOT, UNCHANGED_ID}}},
    {EVERY_VARIANT, PRETEND, "fchownat", {{3, AT_LEAST, FIRST_UNMAPPED_ID}, {3, IS_NOT, UNCHANGED_ID}}},

    /* A filter cannot read the mask, and runtimes that pin their threads give up on an error. */
    {WITH_LOCKED_AFFINITY, PRETEND, "sched_setaffinity"},

    /* mkdir needs no rule, as the kernel ignores these bits there. openat2 keeps its mode where a
     * filter cannot read it, and io_uring can both open files and choose CPUs. */
    {WITH_NO_SETUID_FILES, FAIL(EPERM), "chmod fchmod creat mknod", {{1, HAS_ANY_BIT, SETID_BITS}}},
    {WITH_NO_SETUID_FILES, FAIL(EPERM), "fchmodat fchmodat2 mknodat", {{2, HAS_ANY_BIT, SETID_BITS}}},
    {WITH_NO_SETUID_FILES, FAIL(EPERM), "open", {{1, HAS_ANY_BIT, CREATING}, {2, HAS_ANY_BIT, SETID_BITS}}},
    {WITH_NO_SETUID_FILES, FAIL(EPERM), "openat", {{2, HAS_ANY_BIT, CREATING}, {3, HAS_ANY_BIT, SETID_BITS}}},
    {WITH_NO_SETUID_FILES, FAIL(ENOSYS), "openat2"},
    {WITH_NO_SETUID_FILES | WITH_LOCKED_AFFINITY, FAIL(ENOSYS), IO_URING},

    /* ---- For hutch inside. The kernel grants these only in namespaces of the command's own ---- */

    /* A cgroup namespace would let it mount the cgroup that it runs in, which may be the caller's. */
    {WITH_NESTING, FAIL(EPERM), "clone", {{0, HAS_ANY_BIT, CLONE_NEWCGROUP}}},
    {WITH_NESTING, FAIL(EPERM), "unshare", {{0, HAS_ANY_BIT, CLONE_NEWCGROUP | CLONE_NEWTIME}}},
    {WITH_NESTING, FAIL(ENOSYS), "clone3"},
    {WITH_NESTING, ALLOW,
     "clone unshare setns sethostname mount umount2 pivot_root open_tree move_mount mount_setattr"},

    /* ---- Allowed with some arguments ---- */

    /* In clone, the bit of CLONE_NEWTIME is part of the exit signal. */
    {WITH_ALLOW_LIST, FAIL(EPERM), "clone", {{0, HAS_ANY_BIT, NEW_NAMESPACES}}},
    {WITH_ALLOW_LIST, FAIL(EPERM), "unshare", {{0, HAS_ANY_BIT, NEW_NAMESPACES | CLONE_NEWTIME}}},
    {WITH_ALLOW_LIST, FAIL(EPERM), "personality",
     {{0, IS_NOT, QUERY_PERSONALITY}, {0, HAS_ANY_BIT, ~PLAIN_PERSONALITIES}}},
    {WITH_ALLOW_LIST, ALLOW, "clone unshare personality"},

    /* Other families are little-used kernel code, and vsock ignores network namespaces. The kernel
     * takes AF_INET with the type SOCK_PACKET for AF_PACKET. */
    {WITH_ALLOW_LIST, FAIL(EAFNOSUPPORT), "socket socketpair",
     {{0, IS, AF_INET}, {1, HAS_ANY_BIT, ONLY_IN_SOCK_PACKET}}},
    {WITH_ALLOW_LIST, ALLOW, "socket socketpair", {{0, IS, AF_UNIX}}},
    {WITH_ALLOW_LIST, ALLOW, "socket socketpair", {{0, IS, AF_INET}}},
    {WITH_ALLOW_LIST, ALLOW, "socket socketpair", {{0, IS, AF_INET6}}},
    {WITH_ALLOW_LIST, ALLOW, "socket socketpair", {{0, IS, AF_NETLINK}}},
    {WITH_ALLOW_LIST, FAIL(EAFNOSUPPORT), "socket socketpair"},

    /* ---- Allowed ---- */

    /* Descriptors. */
    {WITH_ALLOW_LIST, ALLOW,
     "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close "
     "close_range dup dup2 dup3 fcntl flock ioctl pipe pipe2 sendfile splice tee vmsplice "
     "copy_file_range fsync fdatasync sync syncfs sync_file_range fadvise64 readahead fallocate "
     "ftruncate cachestat io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents"},
    /* Files. */
    {WITH_ALLOW_LIST, ALLOW,
     "open openat openat2 creat access faccessat faccessat2 stat lstat fstat newfstatat statx "
     "statfs fstatfs getdents getdents64 getcwd chdir fchdir chroot mkdir mkdirat rmdir mknod "
     "mknodat link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat "
     "renameat2 truncate umask chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat "
     "utime utimes utimensat futimesat name_to_handle_at getxattr lgetxattr fgetxattr getxattrat "
     "setxattr lsetxattr fsetxattr setxattrat listxattr llistxattr flistxattr listxattrat "
     "removexattr lremovexattr fremovexattr removexattrat"},
    /* Waiting. */
    {WITH_ALLOW_LIST, ALLOW,
     "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait "
     "epoll_pwait2 eventfd eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch "
     "futex futex_waitv futex_wake futex_wait futex_requeue"},
    /* Memory. */
    {WITH_ALLOW_LIST, ALLOW,
     "brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 mlockall munlock "
     "munlockall remap_file_pages memfd_create membarrier mseal map_shadow_stack pkey_alloc "
     "pkey_free pkey_mprotect mbind get_mempolicy set_mempolicy set_mempolicy_home_node"},
    /* Processes and threads. The kernel lets a command trace only what is no more privileged. */
    {WITH_ALLOW_LIST, ALLOW,
     "fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid "
     "setpgid getpgrp getsid setsid set_tid_address set_robust_list get_robust_list rseq prctl "
     "arch_prctl pidfd_open process_mrelease ptrace process_vm_readv process_vm_writev kcmp "
     "uretprobe getrlimit setrlimit prlimit64 getrusage"},
    /* Scheduling. */
    {WITH_ALLOW_LIST, ALLOW,
     "sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getattr "
     "sched_setattr sched_getscheduler sched_setscheduler sched_get_priority_max "
     "sched_get_priority_min sched_rr_get_interval getpriority setpriority ioprio_get ioprio_set "
     "getcpu"},
    /* Signals. */
    {WITH_ALLOW_LIST, ALLOW,
     "kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending "
     "rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd "
     "signalfd4 pause restart_syscall"},
    /* Ids, and a command's own sandboxing. */
    {WITH_ALLOW_LIST, ALLOW,
     "getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid "
     "setfsuid setgid setregid setresgid setfsgid setgroups capget capset seccomp "
     "landlock_create_ruleset landlock_add_rule landlock_restrict_self"},
    /* Time and the machine. Without a capability on the host, adjtimex can only read. */
    {WITH_ALLOW_LIST, ALLOW,
     "time times gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer "
     "setitimer timer_create timer_delete timer_settime timer_gettime timer_getoverrun "
     "timerfd_create timerfd_settime timerfd_gettime adjtimex clock_adjtime uname sysinfo "
     "getrandom"},
    /* Sockets. */
    {WITH_ALLOW_LIST, ALLOW,
     "bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt "
     "sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg"},
    /* System V and POSIX IPC, in the sandbox's own namespace. */
    {WITH_ALLOW_LIST, ALLOW,
     "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl "
     "mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr"},

    /* ---- Denied ---- */

    /* A filter cannot see what these are asked to do. On ENOSYS, programs use the older calls. */
    {WITH_ALLOW_LIST, FAIL(ENOSYS), "clone3 " IO_URING},
    /* Programs know EPERM from these, which is what any user without privilege gets. */
    {WITH_ALLOW_LIST, FAIL(EPERM),
     "mount umount2 pivot_root open_tree open_tree_attr move_mount fsopen fsconfig fsmount fspick "
     "mount_setattr setns sethostname setdomainname bpf userfaultfd "
     "perf_event_open fanotify_init fanotify_mark open_by_handle_at pidfd_getfd process_madvise "
     "migrate_pages move_pages modify_ldt iopl ioperm syslog acct quotactl quotactl_fd swapon "
     "swapoff reboot kexec_load kexec_file_load init_module finit_module delete_module "
     "settimeofday clock_settime vhangup"},
};
/* clang-format on */

const size_t shipped_rule_count = COUNT(shipped_rules);
