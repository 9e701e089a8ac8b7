/* The calls of Landlock. Runs in init and its children; the questions, anywhere. */
#include "policies/landlock.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRUNCATE_ABI 3
#define SCOPES_ABI 6
#define SCOPE_ABSTRACT_UNIX_SOCKET 1
#define SCOPE_SIGNAL 2

/* An older kernel takes this too, as long as what it does not know is zero. */
struct ruleset_attributes {
    uint64_t handled_access_fs;
    uint64_t handled_access_net;
    uint64_t scoped;
};

int landlock_abi(void)
{
    /* Asked once, so that init's scopes and its commands' filters rest on one answer. */
    static long abi;
    if (abi <= 0)
        abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return abi < 0 ? 0 : (int)abi;
}

bool landlock_has_scopes(void)
{
    return landlock_abi() >= SCOPES_ABI;
}

static int create(struct ruleset *ruleset, struct ruleset_attributes rules, struct error *error)
{
    *ruleset = (struct ruleset){(int)syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0),
                                rules.handled_access_fs};
    return ruleset->fd < 0 ? fail_errno(error, "cannot make a Landlock ruleset") : 0;
}

int ruleset_open(struct ruleset *ruleset, bool scoped, struct error *error)
{
    struct ruleset_attributes rules = {.handled_access_fs = ACCESS_ALL};
    if (landlock_abi() < TRUNCATE_ABI)
        rules.handled_access_fs &= ~ACCESS_TRUNCATE;
    if (scoped && landlock_has_scopes())
        rules.scoped = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL;
    return create(ruleset, rules, error);
}

void ruleset_close(struct ruleset *ruleset)
{
    close_fd(&ruleset->fd);
}

int ruleset_allow(const struct ruleset *ruleset, int fd, uint64_t access)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode))
        access &= ACCESS_USE & ~LANDLOCK_ACCESS_FS_READ_DIR;
    struct landlock_path_beneath_attr rule = {access & ruleset->handled, fd};
    return (int)syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int ruleset_enforce(const struct ruleset *ruleset, struct error *error)
{
    if (syscall(SYS_landlock_restrict_self, ruleset->fd, 0) < 0)
        return fail_errno(error, "cannot enforce Landlock's rules");
    return 0;
}

int landlock_scope_sockets(struct error *error)
{
    __attribute__((cleanup(ruleset_close))) struct ruleset ruleset = {-1};
    struct ruleset_attributes rules = {.scoped = SCOPE_ABSTRACT_UNIX_SOCKET};
    return create(&ruleset, rules, error) < 0 ? -1 : ruleset_enforce(&ruleset, error);
}
