/* Writes every variant of the shipped filter as a C file. Runs in the build; is not installed. */
#include "policies/seccomp/seccomp.h"

#include <fcntl.h>
#include <seccomp.h>

static int generate(const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer source = {0};
    AUTO_BUFFER struct buffer table = {0};
    buffer_append_text(&source, "/* Generated from policies/seccomp/rules.c. */\n"
                                "#include \"policies/seccomp/seccomp.h\"\n\n"
                                "const struct sock_filter shipped_code[] = {\n");
    int start = 0;
    for (unsigned variant = 0; variant < VARIANT_COUNT; variant++) {
        struct sock_filter code[BPF_MAXINSNS];
        int length = assemble_filter(seccomp_arch_native(), variant, code, error);
        if (length < 0)
            return -1;
        for (int i = 0; i < length; i++)
            buffer_printf(&source, "    {%#x, %u, %u, %#x},\n", code[i].code, code[i].jt,
                          code[i].jf, code[i].k);
        buffer_printf(&table, "    {%d, %d},\n", start, length);
        start += length;
    }
    buffer_printf(&source, "};\n\nconst struct shipped_filter shipped_filters[] = {\n%s};\n",
                  buffer_text(&table));
    if (replace_file(AT_FDCWD, path, source.data, source.size, false) < 0)
        return fail_errno(error, "cannot write %s", path);
    return 0;
}

int main(int argc, char **argv)
{
    struct error error;
    int result = argc == 2 ? generate(argv[1], &error) : fail(&error, "usage: %s FILE", argv[0]);
    return result < 0 ? error_report(&error) : 0;
}
