/* The members' lines in /etc/hosts. */
#include "netns/private.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define MEMBERS 8

/* Where the live line that names `word` begins, or -1. */
static long find_line(const struct buffer *content, const char *word)
{
    long found = -1;
    AUTO_FREE char *copy = xstrdup(buffer_text(content));
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        if (*line != '#' && strstr(line, word)) {
            assert_int_equal(found, -1);
            found = line - copy;
        }
    }
    return found;
}

static void through_any_joins_and_leaves_the_lines_are_right_and_never_move(void **state)
{
    (void)state;
    AUTO_CLOSE int file = memfd_create("hosts", MFD_CLOEXEC);
    static const char own[] = "127.0.0.1 localhost\n192.0.2.1 unfinished";
    assert_int_equal(write_all(file, own, strlen(own)), 0);
    AUTO_FREE struct roster *roster = xcalloc(1, sizeof(*roster));
    long places[FIRST_SEAT + MEMBERS] = {0};
    unsigned seed = 1;
    for (int round = 0; round < 500; round++) {
        unsigned changed = FIRST_SEAT + (unsigned)rand_r(&seed) % MEMBERS;
        struct seat *seat = &roster->seats[changed];
        roster->holders[changed] = rand_r(&seed) % 3;
        snprintf(seat->name, sizeof(seat->name), "box-%03d", round);
        snprintf(seat->hostname, sizeof(seat->hostname), "%0*d", 1 + round % MAX_MEMBER_NAME, 7);
        assert_int_equal(hosts_update(file, roster), 0);

        AUTO_BUFFER struct buffer content = {0};
        assert_int_equal(lseek(file, 0, SEEK_SET) | buffer_read_all(&content, file), 0);
        assert_true(starts_with(content.data, own) && content.data[strlen(own)] == '\n');
        assert_true(content.size < sizeof(own) + 160 * (size_t)MEMBERS);
        for (unsigned i = FIRST_SEAT; i < COUNT(places); i++) {
            AUTO_FREE char *address = xasprintf("10.213.0.%u ", i);
            long place = find_line(&content, address);
            assert_int_equal(place,
                             roster->holders[i] ? find_line(&content, roster->seats[i].name) : -1);
            assert_true(!roster->holders[i] || (place > 0 && (i == changed || place == places[i])));
            places[i] = place;
        }
    }
}

static void a_member_that_left_is_unnamed_though_its_line_lost_its_newline(void **state)
{
    (void)state;
    AUTO_CLOSE int file = memfd_create("hosts", MFD_CLOEXEC);
    AUTO_FREE struct roster *roster = xcalloc(1, sizeof(*roster));
    roster->seats[FIRST_SEAT] = (struct seat){"gone", "gone"};
    roster->holders[FIRST_SEAT] = 1;
    assert_int_equal(hosts_update(file, roster), 0);
    assert_int_equal(ftruncate(file, lseek(file, 0, SEEK_END) - 1), 0);

    roster->holders[FIRST_SEAT] = 0;
    assert_int_equal(hosts_update(file, roster), 0);
    AUTO_BUFFER struct buffer content = {0};
    assert_int_equal(lseek(file, 0, SEEK_SET) | buffer_read_all(&content, file), 0);
    assert_int_equal(find_line(&content, "gone"), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_that_left_is_unnamed_though_its_line_lost_its_newline),
        cmocka_unit_test(through_any_joins_and_leaves_the_lines_are_right_and_never_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
