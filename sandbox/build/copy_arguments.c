/* Reads the line of a COPY or an ADD, and makes files of its heredocs and URLs. */
#include "sandbox/build/copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SOURCES 1000

void copy_free(struct copy *copy)
{
    free(copy->from);
    free(copy->owner);
    free(copy->mode);
    free(copy->checksum);
    free(copy->target);
    for (size_t i = 0; i < copy->source_count; i++) {
        free(copy->sources[i].name);
        free(copy->sources[i].url);
        close_fd(&copy->sources[i].file);
    }
    free(copy->sources);
    origin_close(&copy->origin);
}

/* ---- Sources that are not files yet ---- */

static int make_file(const struct copy *copy, struct source *source, mode_t mode,
                     struct error *error)
{
    struct build *build = copy->step->build;
    const char *name = source->name;
    if (strchr(name, '/') || strspn(name, ".") == strlen(name))
        return fail(error, "'%.100s' cannot be the name of a file", name);
    if (copy->from)
        return fail(error, "a heredoc cannot come --from anywhere; give it a COPY of its own");
    struct short_text own = new_name(build);
    source->file = openat(build->work.fd, own.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (source->file < 0 || fchmod(source->file, mode) < 0 ||
        unlinkat(build->work.fd, own.text, 0) < 0)
        return fail_errno(error, "cannot make a file in the store");
    return 0;
}

static int read_heredoc(const struct copy *copy, const struct heredoc *heredoc,
                        struct source *source, struct error *error)
{
    AUTO_FREE char *raw = heredoc_content(heredoc);
    AUTO_FREE char *text =
        heredoc->is_quoted ? xstrdup(raw) : expand_document(raw, &copy->step->scope, error);
    source->name = xstrdup(heredoc->name);
    if (!text || make_file(copy, source, 0644, error) < 0)
        return -1;
    source->digest = digest_of(text, strlen(text));
    if (write_all(source->file, text, strlen(text)) < 0)
        return fail_errno(error, "cannot write to the store");
    return 0;
}

static int fetch(const struct copy *copy, struct source *source, struct error *error)
{
    if (make_file(copy, source, 0600, error) < 0 ||
        download(copy->step->build, source->url, source->file, &source->digest, error) < 0)
        return -1;
    return copy->checksum ? digest_check(&source->digest, copy->checksum, error) : 0;
}

int copy_fetch(struct copy *copy, struct error *error)
{
    for (size_t i = 0; i < copy->source_count; i++) {
        struct source *source = &copy->sources[i];
        if (source->url && source->file < 0 && fetch(copy, source, error) < 0)
            return -1;
    }
    return 0;
}

static int read_url(const struct copy *copy, const char *url, struct source *source,
                    struct error *error)
{
    AUTO_FREE char *path = xstrndup(url, strcspn(url, "?#"));
    size_t length = strlen(path);
    if (!starts_with(url, "http") || strcmp(path + length - strlen(".git"), ".git") == 0)
        return fail_as(error, "unsupported", "a git repository is not supported; RUN git clone");
    if (!copy->is_add)
        return fail(error, "it cannot fetch a URL; use ADD");
    const char *name = strrchr(strstr(path, "//") + 2, '/');
    source->name = xstrdup(name && name[1] ? name + 1 : "download");
    source->url = xstrdup(url);
    if (!copy->checksum)
        return fetch(copy, source, error);
    snprintf(source->digest.text, sizeof(source->digest.text), "%s", copy->checksum);
    return 0;
}

static bool is_remote(const char *source)
{
    return starts_with(source, "http://") || starts_with(source, "https://") ||
           starts_with(source, "git@") || starts_with(source, "git://");
}

/* ---- The line ---- */

static int read_flags(struct copy *copy, struct error *error)
{
    const struct step *step = copy->step;
    if (step_flag(step, "from", &copy->from, error) < 0 ||
        step_flag(step, "chown", &copy->owner, error) < 0 ||
        step_flag(step, "chmod", &copy->mode, error) < 0 ||
        step_flag(step, "checksum", &copy->checksum, error) < 0)
        return -1;
    const char *mode = copy->mode;
    if (mode && (!*mode || mode[strspn(mode, "01234567")] || strtoul(mode, NULL, 8) > ALLPERMS))
        return fail(error, "--chmod takes an octal mode, such as 755");
    if (copy->checksum && !is_digest(copy->checksum))
        return fail(error, "--checksum takes sha256: and 64 hexadecimal digits");
    return 0;
}

int copy_read(struct copy *copy, struct error *error)
{
    const struct instruction *instruction = copy->step->instruction;
    AUTO_STRINGS struct strings words = {0};
    if (read_flags(copy, error) < 0 || step_words(copy->step, &words, error) < 0)
        return -1;
    if (words.count < 2 || words.count > MAX_SOURCES + 1)
        return fail(error, "it takes from 1 to %d sources, and then a destination", MAX_SOURCES);
    const char *target = words.items[words.count - 1];
    const char *last_name = strrchr(target, '/') ? strrchr(target, '/') + 1 : target;
    copy->wants_folder = strspn(last_name, ".") == strlen(last_name) && strlen(last_name) <= 2;
    copy->target = stage_path(copy->step->stage, target);

    copy->sources = xcalloc(words.count, sizeof(struct source));
    for (size_t i = 0, heredocs = 0; i + 1 < words.count; i++) {
        const char *word = words.items[i];
        struct source *source = &copy->sources[copy->source_count++];
        source->file = -1;
        int result = 0;
        if (starts_with(word, "<<") && heredocs < instruction->heredoc_count)
            result = read_heredoc(copy, &instruction->heredocs[heredocs++], source, error);
        else if (is_remote(word))
            result = read_url(copy, word, source, error);
        else if (copy->checksum)
            result = fail(error, "--checksum is only for a URL");
        else
            source->name = xstrdup(word);
        if (result < 0)
            return -1;
    }
    return 0;
}
