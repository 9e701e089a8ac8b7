/* Sizes and times as people write and read them. */
#include "base/base.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

struct unit {
    const char *name;
    double factor;
};

bool parse_unsigned(const char *text, uint64_t *value)
{
    if (!*text || text[strspn(text, DIGITS)] != '\0')
        return false;
    errno = 0;
    unsigned long long parsed = strtoull(text, NULL, 10);
    if (errno)
        return false;
    *value = parsed;
    return true;
}

static bool parse_quantity(const char *text, const struct unit *units, size_t count, double *value)
{
    /* strtod alone would also take signs, hexadecimal, exponents and "inf". */
    char *end;
    double number = strtod(text, &end);
    if (end == text || end != text + strspn(text, DIGITS "."))
        return false;
    end += strspn(end, " ");
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(end, units[i].name) == 0) {
            *value = number * units[i].factor;
            return true;
        }
    }
    return false;
}

int parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    static const struct unit units[] = {
        {"", 1},         {"b", 1},       {"k", 0x1p10},   {"kb", 0x1p10},  {"ki", 0x1p10},
        {"kib", 0x1p10}, {"m", 0x1p20},  {"mb", 0x1p20},  {"mi", 0x1p20},  {"mib", 0x1p20},
        {"g", 0x1p30},   {"gb", 0x1p30}, {"gi", 0x1p30},  {"gib", 0x1p30}, {"t", 0x1p40},
        {"tb", 0x1p40},  {"ti", 0x1p40}, {"tib", 0x1p40},
    };
    double value;
    if (!parse_quantity(text, units, COUNT(units), &value))
        return fail(error, "'%s' is not a size; write it like 512m, 2G or 1.5GiB", text);
    if (value > 0x1p53)
        return fail(error, "the size '%s' is too large; the most is 8192T", text);
    /* It would become 0, which stands for no limit. */
    if (value > 0 && value < 1)
        return fail(error, "'%s' is less than a byte; give a unit, as in 512m or 0.5g", text);
    *bytes = (uint64_t)value;
    return 0;
}

int parse_duration(const char *text, double *seconds, struct error *error)
{
    static const struct unit units[] = {
        {"", 1}, {"ms", 0.001}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400},
    };
    double value;
    if (!parse_quantity(text, units, COUNT(units), &value) || value > 1e9)
        return fail(error, "'%s' is not a length of time; write it like 90, 1.5s, 10m or 2h", text);
    *seconds = value;
    return 0;
}

struct short_text format_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT(names); unit++)
        value /= 1024;
    bool whole = value >= 100 || value == (double)(uint64_t)value;
    struct short_text result;
    snprintf(result.text, sizeof(result.text), "%.*f %s", whole ? 0 : 1, value, names[unit]);
    return result;
}

struct short_text format_age(double seconds)
{
    static const struct unit units[] = {
        {"day", 86400}, {"hour", 3600}, {"minute", 60}, {"second", 1}};
    size_t unit = 0;
    while (unit + 1 < COUNT(units) && seconds < units[unit].factor)
        unit++;
    long count = seconds > 0 && seconds < 1e12 ? (long)(seconds / units[unit].factor) : 0;
    struct short_text result;
    snprintf(result.text, sizeof(result.text), "%ld %s%s", count, units[unit].name,
             count == 1 ? "" : "s");
    return result;
}
