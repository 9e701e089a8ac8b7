/* The option --publish. Runs outside the sandbox, as the caller. */
#include "netns/ports.h"
#include "sandbox/spec_options.h"

#include <string.h>

int resolve_publish(const char *text, const char *folder, struct strings *values,
                    struct error *error)
{
    (void)folder;
    AUTO_PORT_RULES struct port_rules rules = {0};
    if (port_rules_parse(text, &rules, error) < 0)
        return -1;
    for (size_t i = 0; i < rules.count; i++)
        strings_add(values, port_rule_text(&rules.items[i]).text);
    return 0;
}

int apply_publish(struct spec *spec, const char *text, struct error *error)
{
    return resolve_publish(text, NULL, &spec->network.ports, error);
}

/* The host's address and port; but rules that pick a port never compete for one. */
struct span publish_subject(const char *text)
{
    const char *last = strrchr(text, ':');
    bool picks = last - text >= 2 && strncmp(last - 2, ":0", 2) == 0;
    return (struct span){text, picks ? strlen(text) : (size_t)(last - text)};
}
