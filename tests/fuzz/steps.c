/* A Dockerfile's stages and instructions, carried out up to the first that needs an image, a
 * sandbox or a download. The config that comes of them is one that hutch would import. */
#include "sandbox/build/build.h"
#include "tests/fuzz/fuzz.h"

static bool is_refused;

#define REFUSE(name)       \
    FAKE(int, name, void)  \
    {                      \
        is_refused = true; \
        return -1;         \
    }

REFUSE(image_obtain)
REFUSE(cache_find)
REFUSE(download)
REFUSE(find_destination)
REFUSE(run_mounts_prepare)
REFUSE(run_sandboxed)

FAKE(void, notice, const char *format, ...)
{
    (void)format;
}

static void free_build(struct build *build)
{
    for (size_t i = 0; i < build->stage_count; i++) {
        free(build->stages[i].name);
        image_free(&build->stages[i].image);
        strings_free(&build->stages[i].arguments);
    }
    free(build->stages);
    dockerfile_free(&build->file);
    strings_free(&build->used_arguments);
    strings_free(&build->global_arguments);
    strings_free(&build->pulled);
    free(build->context);
    close_fd(&build->work.fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_of(data, size);
    __attribute__((cleanup(free_build))) struct build build = {
        .store.fd = -1,
        .work.fd = fresh_folder("context"),
        .context = xasprintf("%s/context", scratch_path()),
        .is_quiet = true,
    };
    struct error error = {0};
    is_refused = false;
    const struct stage *stage = NULL;
    if (dockerfile_parse(text, size, &build.file, &error) == 0 && build_check(&build, &error) == 0)
        stage = build_target(&build, NULL, &error);
    require(stage || is_refused || *error.text);
    if (!stage)
        return 0;
    AUTO_JSON cJSON *checked = image_config_check(stage->image.config, &error);
    require(checked);
    require_printable_as_json(checked);
    return 0;
}
