/* The stream of `hutch cp` and of artifacts, on the host: nothing is made beside the target. */
#include "exec/files/files.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <unistd.h>

FAKE(void, notice, const char *format, ...)
{
    (void)format;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int folder = fresh_folder("copy");
    AUTO_FREE char *path = xasprintf("%s/copy/target", scratch_path());
    struct copy_tally tally = {0};
    struct copy_target target = {path, "name", .on_host = true, .max_bytes = MIB,
                                 .artifact = size % 2 ? &tally : NULL};
    /* The second copy meets what the first has made. */
    for (int round = 0; round < 2; round++, target.name = ".") {
        int ends[2];
        require(pipe(ends) == 0 && write_all(ends[1], data, size) == 0);
        close(ends[1]);
        copy_unpack(&target, ends[0], &(struct error){0});
        close(ends[0]);
    }
    strings_free(&tally.reasons);
    AUTO_DIR DIR *dir = open_dir(folder, ".");
    for (const struct dirent *entry; (entry = next_entry(dir));)
        require(strcmp(entry->d_name, "target") == 0);
    return 0;
}
