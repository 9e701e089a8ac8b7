/* A list of findings, and the advice that sums it up. */
#include "sandbox/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct finding *findings_add(struct findings *findings, const char *check, enum verdict verdict,
                             const char *format, ...)
{
    if (findings->count == MAX_FINDINGS)
        abort();
    char detail[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof(detail), format, arguments);
    va_end(arguments);
    struct finding *finding = &findings->items[findings->count++];
    *finding = (struct finding){.check = check, .verdict = verdict, .detail = xstrdup(detail)};
    return finding;
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        free(findings->items[i].detail);
        free(findings->items[i].fix);
        free(findings->items[i].flag);
    }
    findings->count = 0;
}

char *host_setup_command(void)
{
    /* By its whole path: sudo has a PATH of its own, and the profile names this copy. */
    AUTO_STRINGS struct strings words = {0};
    strings_take(&words, installed_path("bin/hutch"));
    AUTO_BUFFER struct buffer program = {0};
    append_command_line(&program, &words);
    return xasprintf("run sudo %s setup", program.data);
}

char *host_container_flags(const struct findings *findings)
{
    AUTO_BUFFER struct buffer flags = {0};
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        if (finding->verdict == VERDICT_BLOCKED && finding->flag &&
            !strstr(buffer_text(&flags), finding->flag))
            buffer_printf(&flags, "%s%s", flags.size ? " " : "", finding->flag);
    }
    return flags.size ? xstrdup(flags.data) : NULL;
}

int host_refusal(const struct findings *findings, struct error *error)
{
    AUTO_BUFFER struct buffer causes = {0};
    AUTO_BUFFER struct buffer fixes = {0};
    AUTO_FREE char *flags = host_container_flags(findings);
    if (flags)
        buffer_printf(&fixes, "; start the %s with %s",
                      strstr(flags, NESTED_FLAG) ? "outer sandbox" : "container", flags);
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        if (finding->verdict != VERDICT_BLOCKED)
            continue;
        buffer_printf(&causes, "%s%s", causes.size ? ", and " : "", finding->detail);
        if (!finding->flag)
            buffer_printf(&fixes, "; %s", finding->fix);
    }
    if (causes.size == 0)
        return 0;
    /* The pointer at the end survives, however long the rest is. */
    return fail_as(error, "unsupported", "%.380s%.480s; see `hutch doctor`", causes.data,
                   buffer_text(&fixes));
}
