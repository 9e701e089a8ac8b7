/* hutch-launch: stands in for each dynamically linked program of hutch in a sandbox that may nest,
 * and runs it with the host's loader and libraries, whatever the image has. Runs inside, as an
 * ordinary command. Static, and links nothing but libc. */
#include "rootfs/nested.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_HUTCH_ERROR 125
#define PROGRAMS NESTED_PREFIX "/" NESTED_PROGRAMS

int main(int argc, char **argv)
{
    /* hutch calls its helpers by their names; a person may have given hutch another. */
    char program[PATH_MAX];
    snprintf(program, sizeof(program), PROGRAMS "/%s", argc > 0 ? basename(argv[0]) : "hutch");
    const char *start[] = {NESTED_PREFIX "/" NESTED_LOADER, "--library-path",
                           NESTED_PREFIX "/" NESTED_LIBRARIES,
                           access(program, X_OK) == 0 ? program : PROGRAMS "/hutch"};
    size_t count = sizeof(start) / sizeof(start[0]);
    char **words = calloc(count + (size_t)argc + 1, sizeof(char *));
    if (words) {
        memcpy(words, start, sizeof(start));
        for (int i = 1; i < argc; i++)
            words[count++] = argv[i];
        execv(words[0], words);
    }
    perror("hutch: hutch-launch runs only inside a sandbox of `--policy nested`");
    free(words);
    return EXIT_HUTCH_ERROR;
}
