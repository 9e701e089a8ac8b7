/* Keeps the members' names in one member's /etc/hosts. Runs in any member's supervisor.
 *
 * The sandbox may read or edit the file at any time. So our lines have one length and are never
 * moved, and each is a comment until its first byte is written. */
#include "netns/private.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MARK " # hutch\n"
#define LINE_SIZE (INET_ADDRSTRLEN + 2 * (MAX_MEMBER_NAME + 1) + sizeof(MARK) - 1)
#define MAX_HOSTS_SIZE (4 * MIB)

struct line {
    char text[LINE_SIZE + 1];
};

struct update {
    int file;
    const struct roster *roster;
    bool is_listed[SEATS];
    off_t spare[SEATS]; /* lines of ours that can be used again */
    size_t spare_count;
    off_t end;
};

static struct line line_for(const struct roster *roster, unsigned number)
{
    const struct seat *seat = &roster->seats[number];
    bool has_two = strcmp(seat->hostname, seat->name) != 0;
    struct line line;
    snprintf(line.text, sizeof(line.text), "%-*.*s%-*s %-*s " MARK, INET_ADDRSTRLEN,
             INET_ADDRSTRLEN, inet_ntoa(seat_address(number)), MAX_MEMBER_NAME, seat->hostname,
             MAX_MEMBER_NAME, has_two ? seat->name : "");
    return line;
}

/* The taken seat that this line is right for, or 0. */
static unsigned seat_of(const struct roster *roster, const char *text)
{
    char word[INET_ADDRSTRLEN] = {0};
    memcpy(word, text, sizeof(word) - 1);
    word[strcspn(word, " ")] = '\0';
    unsigned number = ntohl(inet_addr(word)) - PRIVATE_SUBNET;
    bool is_right = number < SEATS && roster->holders[number] &&
                    memcmp(line_for(roster, number).text, text, LINE_SIZE) == 0;
    return is_right ? number : 0;
}

static int write_at(int file, const char *data, size_t size, off_t offset)
{
    return pwrite(file, data, size, offset) == (ssize_t)size ? 0 : -1;
}

static int review_lines(struct update *update, const struct buffer *content)
{
    const char *start = buffer_text(content);
    const char *end = start + content->size;
    for (const char *line = start, *last; (last = memchr(line, '\n', (size_t)(end - line)));
         line = last + 1) {
        if ((size_t)(last + 1 - line) != LINE_SIZE ||
            memcmp(last + 1 - strlen(MARK), MARK, strlen(MARK)) != 0)
            continue;
        unsigned number = seat_of(update->roster, line);
        if (number) {
            update->is_listed[number] = true;
        } else if (update->spare_count < COUNT(update->spare)) {
            update->spare[update->spare_count++] = line - start;
            if (*line != '#' && write_at(update->file, "#", 1, line - start) < 0)
                return -1;
        }
    }
    return 0;
}

static int add_line(struct update *update, unsigned number)
{
    struct line line = line_for(update->roster, number);
    off_t offset = update->end;
    if (update->spare_count > 0)
        offset = update->spare[--update->spare_count];
    else
        update->end += LINE_SIZE;
    char first = line.text[0];
    line.text[0] = '#';
    return write_at(update->file, line.text, LINE_SIZE, offset) < 0
               ? -1
               : write_at(update->file, &first, 1, offset);
}

int hosts_update(int file, const struct roster *roster)
{
    AUTO_BUFFER struct buffer content = {.limit = MAX_HOSTS_SIZE};
    if (lseek(file, 0, SEEK_SET) < 0 || buffer_read_all(&content, file) < 0)
        return -1;
    /* Before the review: an edit may have taken the newline from a line of ours. */
    if (content.size > 0 && content.data[content.size - 1] != '\n') {
        if (write_at(file, "\n", 1, (off_t)content.size) < 0)
            return -1;
        content.limit++;
        buffer_append(&content, "\n", 1);
    }
    struct update update = {.file = file, .roster = roster, .end = (off_t)content.size};
    if (review_lines(&update, &content) < 0)
        return -1;
    for (unsigned i = FIRST_SEAT; i < SEATS; i++)
        if (roster->holders[i] && !update.is_listed[i] && add_line(&update, i) < 0)
            return -1;
    return 0;
}
