/* The host's end of a copy, fed streams that no honest worker would send. */
#include "exec/files/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/filter.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#undef fail
#include <cmocka.h>

static char top[64];
static struct buffer stream;

static void restart_stream(void)
{
    buffer_truncate(&stream, 0);
    buffer_append_text(&stream, COPY_MAGIC);
}

/* Each test runs in a folder that holds "target" and, beside it, "victim/file". */
static int set_up(void **state)
{
    (void)state;
    snprintf(top, sizeof(top), "/tmp/hutch-copy-XXXXXX");
    restart_stream();
    return !mkdtemp(top) || chdir(top) || mkdir("target", 0755) || mkdir("victim", 0755) ||
           create_file(AT_FDCWD, "victim/file", 0644, "mine");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    (void)state;
    buffer_free(&stream);
    return chdir("/") || nftw(top, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* `data` is a file's content or a link's target. */
static void add(mode_t mode, const char *name, const char *data)
{
    struct file_entry entry = {.mode = mode,
                               .size = strlen(data),
                               .name_size = (uint32_t)strlen(name),
                               .text_size = S_ISLNK(mode) ? (uint32_t)strlen(data) : 0};
    buffer_append(&stream, &entry, sizeof(entry));
    buffer_append_text(&stream, name);
    buffer_append_text(&stream, data);
}

static void end_folder(void)
{
    add(0, "", "");
}

/* Returns the error's kind, or "". */
static const char *unpack_as(bool on_host, size_t size, uint64_t max_bytes)
{
    static struct error error;
    AUTO_CLOSE int fd = memfd_create("stream", MFD_CLOEXEC);
    assert_int_equal(pwrite(fd, stream.data, size, 0), size);
    struct copy_target target = {"target", ".", .on_host = on_host, .keep_setuid = !on_host,
                                 .max_bytes = max_bytes};
    return copy_unpack(&target, fd, &error) < 0 ? error.kind : "";
}

static const char *unpack(void)
{
    return unpack_as(true, stream.size, 0);
}

static size_t count_entries(const char *path)
{
    AUTO_DIR DIR *dir = open_dir(AT_FDCWD, path);
    size_t count = 0;
    while (next_entry(dir))
        count++;
    return count;
}

static void assert_content(const char *path, const char *expected)
{
    AUTO_BUFFER struct buffer content = {0};
    assert_int_equal(read_file(AT_FDCWD, path, &content), 0);
    assert_string_equal(buffer_text(&content), expected);
}

static void assert_nothing_escaped(void)
{
    assert_int_equal(count_entries("."), 2);
    assert_int_equal(count_entries("victim"), 1);
    assert_content("victim/file", "mine");
}

static void a_name_cannot_be_a_path(void **state)
{
    (void)state;
    AUTO_FREE char *absolute = xasprintf("%s/victim/file", top);
    AUTO_FREE char *too_long = xasprintf("%0300d", 0);
    const char *names[] = {"..", ".", "", "../victim/file", absolute, too_long, "honest"};
    for (size_t i = 0; i < COUNT(names); i++) {
        restart_stream();
        add(S_IFDIR | 0755, "", "");
        add(S_IFREG | 0644, names[i], "theirs");
        end_folder();
        assert_string_equal(unpack(), i + 1 < COUNT(names) ? "bad_stream" : "");
    }
    assert_nothing_escaped();
}

static void the_first_entry_cannot_choose_its_name_or_leave_the_target(void **state)
{
    (void)state;
    add(S_IFDIR | 0755, "../victim", "");
    add(S_IFREG | 0644, "file", "theirs");
    end_folder();
    end_folder();
    add(S_IFREG | 0644, "after", "theirs");
    assert_string_equal(unpack(), "");
    assert_content("target/file", "theirs");
    assert_nothing_escaped();
}

static void a_link_in_the_stream_is_not_entered(void **state)
{
    (void)state;
    add(S_IFDIR | 0755, "", "");
    add(S_IFLNK | 0777, "door", "../victim");
    add(S_IFDIR | 0755, "door", "");
    add(S_IFREG | 0644, "file", "theirs");
    end_folder();
    end_folder();
    assert_string_equal(unpack(), "bad_link");
    assert_nothing_escaped();

    assert_string_equal(unpack_as(false, stream.size, 0), "");
    assert_content("victim/file", "theirs");
}

static void links_of_either_kind_are_replaced_and_not_written_through(void **state)
{
    (void)state;
    assert_int_equal(link("victim/file", "target/hard"), 0);
    add(S_IFDIR | 0755, "", "");
    add(S_IFLNK | 0777, "soft", "../victim/file");
    add(S_IFREG | 0644, "soft", "theirs");
    add(S_IFREG | 0644, "hard", "theirs");
    end_folder();
    assert_string_equal(unpack(), "");
    assert_content("target/soft", "theirs");
    assert_content("target/hard", "theirs");
    assert_nothing_escaped();
}

static void setuid_bits_and_devices_are_dropped(void **state)
{
    (void)state;
    add(S_IFDIR | 0755, "", "");
    add(S_IFREG | 06755, "program", "x");
    add(S_IFBLK | 0666, "disk", "");
    end_folder();
    for (int on_host = 0; on_host <= 1; on_host++) {
        struct stat status;
        assert_string_equal(unpack_as(on_host, stream.size, 0), "");
        assert_int_equal(stat("target/program", &status), 0);
        assert_int_equal(status.st_mode & ALLPERMS, on_host ? 0755 : 06755);
        assert_int_equal(count_entries("target"), 1);
    }
}

static void a_stream_cut_anywhere_leaves_no_part_of_a_file(void **state)
{
    (void)state;
    assert_int_equal(create_file(AT_FDCWD, "target/old", 0644, "old content"), 0);
    add(S_IFDIR | 0755, "", "");
    add(S_IFREG | 0644, "old", "new content");
    size_t old_is_whole = stream.size;
    add(S_IFREG | 0644, "fresh", "fresh content");
    size_t fresh_is_whole = stream.size;
    end_folder();
    for (size_t size = 0; size < stream.size; size++) {
        assert_string_equal(unpack_as(true, size, 0), "cut_off");
        assert_content("target/old", size < old_is_whole ? "old content" : "new content");
        assert_int_equal(count_entries("target"), size < fresh_is_whole ? 1 : 2);
    }
}

static void the_size_limit_counts_content_and_entries(void **state)
{
    (void)state;
    add(S_IFDIR | 0755, "", "");
    add(S_IFREG | 0644, "file", "12345");
    end_folder();
    assert_string_equal(unpack_as(true, stream.size, 2 * COPY_ENTRY_COST + 4), "too_large");
    assert_int_equal(count_entries("target"), 0);
    assert_string_equal(unpack_as(true, stream.size, 2 * COPY_ENTRY_COST + 5), "");
}

static void nesting_is_limited(void **state)
{
    (void)state;
    for (int depth = COPY_MAX_DEPTH; depth <= COPY_MAX_DEPTH + 1; depth++) {
        restart_stream();
        for (int i = 0; i < depth; i++)
            add(S_IFDIR | 0755, "d", "");
        for (int i = 0; i < depth; i++)
            end_folder();
        assert_string_equal(unpack(), depth > COPY_MAX_DEPTH ? "too_large" : "");
    }
}

static unsigned next_random(unsigned below)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(seed >> 33) % below;
}

static void random_streams_stay_inside(void **state)
{
    (void)state;
    static const char *const names[] = {"a", "b", "file", "victim", "a", "b", "..", "a/file"};
    static const char *const links[] = {"../victim", "../victim/file", "..", "../../victim", "a"};
    static const mode_t types[] = {S_IFDIR, S_IFREG, S_IFLNK};
    int accepted = 0;
    for (int round = 0; round < 1000; round++) {
        restart_stream();
        add(S_IFDIR | 0755, "", "");
        for (unsigned left = next_random(6); left > 0; left--) {
            mode_t type = types[next_random(COUNT(types))];
            add(type | 0755, names[next_random(COUNT(names))],
                type == S_IFDIR ? "" : links[next_random(COUNT(links))]);
            if (next_random(4) == 0)
                end_folder();
        }
        for (int i = 0; i < 6; i++)
            end_folder();
        accepted += !*unpack();
        assert_nothing_escaped();
        assert_int_equal(nftw("target", remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT), 0);
        assert_int_equal(mkdir("target", 0755), 0);
    }
    assert_in_range(accepted, 100, 900);
}

/* Adds the links "a" and "b", each to a random path. */
static void add_random_links(void)
{
    static const char *const steps[] = {"..", "..", ".", "", "a", "b", "d"};
    for (char name[] = "a"; name[0] <= 'b'; name[0]++) {
        AUTO_BUFFER struct buffer link = {0};
        for (unsigned left = 1 + next_random(3); left > 0; left--)
            buffer_printf(&link, "%s/", steps[next_random(COUNT(steps))]);
        add(S_IFLNK | 0777, name, link.data);
    }
}

/* The kernel is the judge of where each link leads. */
static int count_links_out(struct copy_tally *artifact)
{
    static const char *const links[] = {"a", "b", "d/a", "d/b", "d/d/a", "d/d/b"};
    AUTO_CLOSE int fd = memfd_create("stream", MFD_CLOEXEC);
    assert_int_equal(pwrite(fd, stream.data, stream.size, 0), stream.size);
    struct copy_target target = {"target", ".", .on_host = true, .artifact = artifact};
    assert_int_equal(copy_unpack(&target, fd, &(struct error){0}), 0);

    AUTO_CLOSE int folder = open("target", O_PATH | O_CLOEXEC);
    int count = 0;
    for (size_t i = 0; i < COUNT(links); i++) {
        AUTO_CLOSE int end = open_resolved(folder, links[i], O_PATH, 0, RESOLVE_BENEATH);
        count += end < 0 && errno == EXDEV;
    }
    for (size_t i = 0; i < COUNT(links); i++)
        unlinkat(folder, links[i], 0);
    return count;
}

static void no_chain_of_links_leads_out_of_an_artifact(void **state)
{
    (void)state;
    enum {
        ROUNDS = 500,
        DEPTH = 3
    };
    struct copy_tally tally = {0};
    int out_of_plain_copies = 0;
    for (int round = 0; round < ROUNDS; round++) {
        restart_stream();
        for (int i = 0; i < DEPTH; i++) {
            add(S_IFDIR | 0755, "d", "");
            add_random_links();
        }
        for (int i = 0; i < DEPTH; i++)
            end_folder();
        assert_int_equal(count_links_out(&tally), 0);
        out_of_plain_copies += count_links_out(NULL);
    }
    assert_true(out_of_plain_copies > ROUNDS);
    assert_in_range(tally.left_out, ROUNDS, ROUNDS * DEPTH);
    strings_free(&tally.reasons);
}

/* Plays overlayfs before Linux 6.10. The filter stays, so this test comes last. */
static void the_same_holds_where_files_cannot_be_nameless(void **state)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT(code), code};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    assert_int_equal(openat(AT_FDCWD, ".", O_TMPFILE | O_WRONLY, 0600), -1);
    a_stream_cut_anywhere_leaves_no_part_of_a_file(state);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_name_cannot_be_a_path),
        TEST(the_first_entry_cannot_choose_its_name_or_leave_the_target),
        TEST(a_link_in_the_stream_is_not_entered),
        TEST(links_of_either_kind_are_replaced_and_not_written_through),
        TEST(setuid_bits_and_devices_are_dropped),
        TEST(a_stream_cut_anywhere_leaves_no_part_of_a_file),
        TEST(the_size_limit_counts_content_and_entries),
        TEST(nesting_is_limited),
        TEST(random_streams_stay_inside),
        TEST(no_chain_of_links_leads_out_of_an_artifact),
        TEST(the_same_holds_where_files_cannot_be_nameless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
