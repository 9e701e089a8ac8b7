/* Prints aligned columns. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

void print_table(const struct strings *cells, size_t columns)
{
    AUTO_STRINGS struct strings shown = {0};
    AUTO_FREE size_t *widths = xcalloc(columns, sizeof(size_t));
    for (size_t i = 0; i < cells->count; i++) {
        AUTO_BUFFER struct buffer cell = {0};
        append_printable(&cell, cells->items[i], strlen(cells->items[i]));
        strings_add(&shown, buffer_text(&cell));
        widths[i % columns] = MAX(widths[i % columns], cell.size);
    }
    for (size_t i = 0; i < shown.count; i++) {
        if (i % columns == columns - 1)
            puts(shown.items[i]);
        else
            printf("%-*s  ", (int)widths[i % columns], shown.items[i]);
    }
}
