/* What the host's other programs and files say: apt's sources and settings, mmdebstrap's output,
 * the list of mirrors and store.json. Each of them is the whole input. */
#include "rootfs/image/image.h"
#include "rootfs/image/registry.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <sanitizer/lsan_interface.h>
#include <string.h>
#include <unistd.h>

static const char *input;

FAKE(void, notice, const char *format, ...)
{
    (void)format;
}

FAKE(int, read_file, int dir, const char *path, struct buffer *content)
{
    (void)dir;
    (void)path;
    buffer_truncate(content, 0);
    buffer_append_text(content, input);
    return 0;
}

static void give_lines(void (*on_line)(void *owner, char *line), void *owner)
{
    AUTO_STRINGS struct strings lines = {0};
    split_input((const uint8_t *)input, strlen(input), '\n', &lines);
    for (size_t i = 0; i < lines.count; i++)
        on_line(owner, lines.items[i]);
}

FAKE(int, program_run, const struct program *program, struct error *error)
{
    (void)error;
    give_lines(program->on_line, program->owner);
    return 0;
}

static void check_apt(void)
{
    __attribute__((cleanup(apt_setup_free))) struct apt_setup setup = {0};
    require(apt_setup_read(&setup, NULL, &(struct error){0}) == 0);
    /* These go into the image, so each is one word. */
    for (size_t i = 0; i < setup.mirrors.count; i++)
        require(!strpbrk(setup.mirrors.items[i], " \t\r\n\"#"));

    struct transcript transcript = {0};
    give_lines(transcript_add, &transcript);
    require(transcript_fail(&transcript, 1, &(struct error){0}) < 0);
}

static void check_mirrors(void)
{
    AUTO_FREE char *variable = xasprintf("HUTCH_MIRRORS=%s", input);
    char **own_variables = environ;
    environ = (char *[]){variable, NULL};
    struct endpoint *endpoints;
    __lsan_disable(); /* the fetcher keeps them until it exits */
    int count = endpoints_find(DOCKER_HUB, &endpoints, &(struct error){0});
    __lsan_enable();
    environ = own_variables;
    for (struct endpoint *each = endpoints; each < endpoints + count; each++) {
        require(*each->host && !strpbrk(each->host, "/@ \r\n"));
        free(each->host);
        free(each->prefix);
        free(each->authorities);
    }
    free(endpoints);
}

static void check_store(void)
{
    AUTO_FREE char *variable = xasprintf("HUTCH_HOME=%s", scratch_path());
    char **own_variables = environ;
    environ = (char *[]){variable, NULL};
    struct store store;
    if (store_peek(&store, &(struct error){0}) > 0)
        require(store.ids.mode <= IDS_SAME_ROOT && store.ids.root_uid != UINT32_MAX);
    environ = own_variables;
    store_close(&store);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_of(data, size);
    input = text;
    check_apt();
    check_mirrors();
    check_store();
    input = NULL;
    return 0;
}
