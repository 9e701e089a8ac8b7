/* Lays a sandbox's options over its image's config, as Docker does. Runs as the caller. */
#include "sandbox/spec_options.h"

#include <string.h>

int spec_take_defaults(struct spec *spec, const cJSON *config, struct error *error)
{
    const char *user = json_string(config, "User", "");
    const char *workdir = json_string(config, "WorkingDir", "");
    if (!spec->user && *user && apply_user(spec, user, error) < 0) {
        error_prepend(error, "the image's USER: ");
        return fail_hint(error, "give --user");
    }
    if (!spec->workdir && *workdir && apply_workdir(spec, workdir, error) < 0) {
        error_prepend(error, "the image's WORKDIR: ");
        return fail_hint(error, "give --workdir");
    }
    return 0;
}

int spec_command(const struct spec *spec, const cJSON *config, enum purpose purpose,
                 struct strings *command, struct error *error)
{
    bool is_given = command->count > 0;
    struct strings whole = {0};
    if (spec->entrypoint && *spec->entrypoint)
        strings_add(&whole, spec->entrypoint);
    if (!spec->entrypoint && (is_given || purpose != FOR_STAYING))
        json_strings(config, "Entrypoint", &whole);
    /* The image's arguments are meant for its own entrypoint. */
    if (!spec->entrypoint && !is_given && purpose != FOR_STAYING)
        json_strings(config, "Cmd", &whole);
    strings_add_all(&whole, command);
    strings_free(command);
    *command = whole;

    if (purpose == FOR_SERVICE && whole.count == 0)
        return fail(error, "the image %s has no command for --service; give one after --",
                    spec->image);
    for (size_t i = 0; purpose != FOR_ONE_COMMAND && i < whole.count; i++)
        if (!is_utf8(whole.items[i], strlen(whole.items[i])))
            return fail(error, "the command is not UTF-8 text, so it cannot be stored");
    return 0;
}
