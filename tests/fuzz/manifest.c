/* An image's index, manifest, config and stored record. Each line of the input is a document, in
 * which "$" stands for the digest of the one before; the last is the index, or manifest.json. */
#include "rootfs/image/plan.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/stat.h>

static void check_record(const char *text)
{
    struct error error;
    AUTO_JSON cJSON *record = json_parse(text, strlen(text), NULL, &error);
    AUTO_IMAGE struct image image = {0};
    if (!record || image_from_record(record, "name", &image, &error) < 0)
        return;
    for (size_t i = 0; i < image.layers.count; i++)
        require(!strchr(image.layers.items[i], '/') && strcmp(image.layers.items[i], "..") != 0);
}

static void check_plan(int folder)
{
    struct error error;
    AUTO_PLAN struct plan plan = {0};
    if (plan_from_folder(folder, "name", &plan, &error) < 0)
        return;
    require(plan.count <= IMAGE_MAX_LAYERS);
    for (size_t i = 0; i < plan.count; i++)
        require(is_digest(plan.layers[i].diff_id.text) && is_digest(plan.layers[i].chain.text));
    AUTO_JSON cJSON *again = image_config_check(plan.config, &error);
    require(again);
    require_printable_as_json(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int folder = fresh_folder("layout");
    require(mkdirat(folder, "blobs", 0700) == 0);
    AUTO_CLOSE int blobs = fresh_folder("layout/blobs/sha256");
    AUTO_STRINGS struct strings lines = {0};
    split_input(data, size, '\n', &lines);
    struct digest last = digest_of("", 0);
    for (char **line = lines.items; *line && line < lines.items + 8; line++) {
        AUTO_BUFFER struct buffer document = {0};
        for (const char *at = *line; *at; at++)
            buffer_append_text(&document, *at == '$' ? digest_hex(&last) : (char[]){*at, '\0'});
        const char *text = buffer_text(&document);
        last = digest_of(text, document.size);
        if (line[1])
            create_file(blobs, digest_hex(&last), 0600, text);
        else
            create_file(folder, *text == '[' ? "manifest.json" : "index.json", 0600, text);
    }
    check_plan(folder);
    AUTO_FREE char *text = text_of(data, size);
    check_record(text);
    return 0;
}
