/* Writes every variant of the shipped filter as a C file. Runs in the build; is not installed. */
#include "policies/seccomp/seccomp.h"

#include <fcntl.h>
#include <seccomp.h>

static int append_filters(struct buffer *source, const char *name, unsigned variants,
                          int (*assemble)(uint32_t, unsigned, struct sock_filter *, struct error *),
                          struct error *error)
{
    AUTO_BUFFER struct buffer table = {0};
    buffer_printf(source, "\nconst struct sock_filter %s_code[] = {\n", name);
    int start = 0;
    for (unsigned variant = 0; variant < variants; variant++) {
        struct sock_filter code[BPF_MAXINSNS];
        int length = assemble(seccomp_arch_native(), variant, code, error);
        if (length < 0)
            return -1;
        for (int i = 0; i < length; i++)
            buffer_printf(source, "    {%#x, %u, %u, %#x},\n", code[i].code, code[i].jt, code[i].jf,
                          code[i].k);
        buffer_printf(&table, "    {%d, %d},\n", start, length);
        start += length;
    }
    buffer_printf(source, "};\n\nconst struct shipped_filter %s_filters[] = {\n%s};\n", name,
                  buffer_text(&table));
    return 0;
}

static int generate(const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer source = {0};
    buffer_append_text(&source, "/* Generated from the rules in policies/seccomp/. */\n"
                                "#include \"policies/seccomp/seccomp.h\"\n");
    if (append_filters(&source, "shipped", VARIANT_COUNT, assemble_filter, error) < 0 ||
        append_filters(&source, "confined", CONFINED_VARIANT_COUNT, assemble_confined_filter,
                       error) < 0)
        return -1;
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
