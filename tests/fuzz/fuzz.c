#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

char *text_of(const uint8_t *data, size_t size)
{
    return memcpy(xcalloc(size + 1, 1), data, size);
}

void split_input(const uint8_t *data, size_t size, char separator, struct strings *parts)
{
    AUTO_FREE char *text = text_of(data, size);
    for (char *rest = text; rest;)
        strings_add(parts, strsep(&rest, (char[]){separator, '\0'}));
}

int file_of(const void *data, size_t size)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    require(fd >= 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
    return fd;
}

struct short_text path_of(int fd)
{
    struct short_text path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* Follows no link, and passes folders of any mode. */
static void remove_tree(int parent, const char *name)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    if (S_ISDIR(status.st_mode)) {
        require(fchmodat(parent, name, 0700, 0) == 0);
        AUTO_DIR DIR *dir = open_dir(parent, name);
        for (const struct dirent *entry; (entry = next_entry(dir));)
            remove_tree(dirfd(dir), entry->d_name);
    }
    require(unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) == 0);
}

static char scratch[] = "/dev/shm/hutch-fuzz-XXXXXX";

static void remove_scratch(void)
{
    remove_tree(AT_FDCWD, scratch);
}

const char *scratch_path(void)
{
    static bool is_made;
    require(is_made || (mkdtemp(scratch) && atexit(remove_scratch) == 0));
    is_made = true;
    return scratch;
}

int fresh_folder(const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s", scratch_path(), name);
    remove_tree(AT_FDCWD, path);
    require(mkdir(path, 0700) == 0);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* cJSON would take control characters, and zeros before a number. */
cJSON *require_json(const char *text, size_t size)
{
    bool is_quoted = false;
    for (size_t i = 0; i < size; i++) {
        require((unsigned char)text[i] >= ' ');
        bool begins_number = !is_quoted && i > 0 && strchr(":[,", text[i - 1]);
        const char *digits = text + i + (text[i] == '-');
        require(!begins_number || digits[0] != '0' || digits[1] < '0' || digits[1] > '9');
        is_quoted ^= text[i] == '"';
        i += text[i] == '\\';
    }
    cJSON *json = cJSON_ParseWithLength(text, size);
    require(json && is_utf8(text, size));
    return json;
}

void require_printable_as_json(const cJSON *json)
{
    AUTO_BUFFER struct buffer line = {0};
    json_append_line(&line, json);
    cJSON_Delete(require_json(line.data, line.size - 1));
}
