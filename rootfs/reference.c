/* Names of images, by the grammar that Docker and the registries share:
 * [HOST[:PORT]/]PATH[:TAG][@DIGEST]. Its parts go into URLs as they are, so it is strict. */
#include "rootfs/images.h"

#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define OFFICIAL "library/"
#define DEFAULT_TAG "latest"
#define MAX_NAME 255

static bool consists_of(const char *text, const char *allowed)
{
    return *text && text[strspn(text, allowed)] == '\0';
}

bool is_digest(const char *text)
{
    return starts_with(text, "sha256:") && strlen(text + 7) == 64 &&
           consists_of(text + 7, DIGITS "abcdef");
}

static bool is_tag(const char *text)
{
    return consists_of(text, LOWER UPPER DIGITS "_.-") && !strchr(".-", *text) &&
           strlen(text) <= 128;
}

static bool is_registry(const char *text)
{
    for (;; text++) {
        size_t length = strspn(text, LOWER UPPER DIGITS "-");
        if (length == 0 || text[0] == '-' || text[length - 1] == '-')
            return false;
        text += length;
        if (*text != '.')
            return !*text || (*text == ':' && consists_of(text + 1, DIGITS));
    }
}

/* Words, with one of "/", ".", "_", "__" or a run of "-" between each two. */
static bool is_repository(const char *text)
{
    for (;;) {
        size_t word = strspn(text, LOWER DIGITS);
        text += word;
        if (word == 0 || !*text)
            return word > 0;
        if (starts_with(text, "__"))
            text += 2;
        else if (strchr("/._", *text))
            text++;
        else
            text += strspn(text, "-");
    }
}

/* Cuts `name` into its parts. Returns what is wrong with it, or NULL. */
static const char *split(char *name, struct reference *reference)
{
    if (strstr(name, "://"))
        return "leave out the scheme";
    char *digest = strchr(name, '@');
    if (digest)
        *digest++ = '\0';
    if (digest && !is_digest(digest))
        return "a digest is sha256: and 64 lower-case hexadecimal digits";
    char *tag = strrchr(name, ':');
    tag = tag && !strchr(tag, '/') ? tag : NULL;
    if (tag)
        *tag++ = '\0';
    if (tag && !is_tag(tag))
        return "a tag is up to 128 letters, digits and _.- that begin with neither . nor -";

    const char *registry = DOCKER_HUB;
    char *path = name;
    size_t first = strcspn(name, "/");
    if (name[first] && (strcspn(name, ".:" UPPER) < first || starts_with(name, "localhost/")))
        registry = strsep(&path, "/");
    if (!is_registry(registry))
        return "the part before the first / must be a host name, with or without a port";
    if (strpbrk(path, UPPER))
        return "its path must be in lower case";
    if (!is_repository(path))
        return "its path must be letters and digits, with one of / . _ __ - between them";
    if (strcmp(registry, "index." DOCKER_HUB) == 0)
        registry = DOCKER_HUB;
    const char *prefix = strcmp(registry, DOCKER_HUB) == 0 && !strchr(path, '/') ? OFFICIAL : "";
    if (strlen(registry) + 1 + strlen(prefix) + strlen(path) > MAX_NAME)
        return "it is over 255 characters long";

    snprintf(reference->registry, sizeof(reference->registry), "%s", registry);
    snprintf(reference->repository, sizeof(reference->repository), "%s%s", prefix, path);
    snprintf(reference->digest, sizeof(reference->digest), "%s", digest ? digest : "");
    if (tag || !digest)
        snprintf(reference->tag, sizeof(reference->tag), "%s", tag ? tag : DEFAULT_TAG);
    return NULL;
}

int reference_parse(const char *text, struct reference *reference, struct error *error)
{
    AUTO_FREE char *name = xstrdup(text);
    struct reference parsed = {0};
    const char *problem = split(name, &parsed);
    if (problem)
        return fail_as(error, "invalid_params", "'%.200s' is no name of an image in a registry: %s",
                       text, problem);
    *reference = parsed;
    return 0;
}

/* The shortest text that still means this repository. */
static char *short_name(const struct reference *reference)
{
    const char *path = reference->repository;
    bool on_hub = strcmp(reference->registry, DOCKER_HUB) == 0;
    if (on_hub && starts_with(path, OFFICIAL) && !strchr(path + strlen(OFFICIAL), '/'))
        return xstrdup(path + strlen(OFFICIAL));
    if (on_hub && path[strcspn(path, "./")] == '/' && !starts_with(path, "localhost/"))
        return xstrdup(path);
    return xasprintf("%s/%s", reference->registry, path);
}

static bool is_hutchs_own(const char *name)
{
    return strcmp(name, IMAGE_DEFAULT) == 0 || strcmp(name, IMAGE_HOST) == 0;
}

char *image_stored_name(const char *name)
{
    struct reference reference;
    struct error ignored;
    if (is_hutchs_own(name) || reference_parse(name, &reference, &ignored) < 0)
        return xstrdup(name);
    AUTO_FREE char *path = short_name(&reference);
    if (*reference.digest)
        return xasprintf("%s@%s", path, reference.digest);
    if (strcmp(reference.tag, DEFAULT_TAG) == 0 && !is_hutchs_own(path))
        return xstrdup(path);
    return xasprintf("%s:%s", path, reference.tag);
}
