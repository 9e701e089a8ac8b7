/* Fetches the URL of an ADD. The Dockerfile chose it, so this program does that in a sandbox, on
 * the image "host", with the network that a RUN has. */
#include "rootfs/image/unpacker.h"
#include "sandbox/build/build.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATIENCE_SECONDS 60L
#define MAX_REDIRECTS 10L
#define PROGRAM_INSIDE "/hutch-build"

/* ---- In the sandbox ---- */

int fetch_to_output(const char *url)
{
    char detail[CURL_ERROR_SIZE] = "";
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "hutch/" HUTCH_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, PATIENCE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, PATIENCE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_cleanup(curl);
    if (code != CURLE_OK)
        fputs(*detail ? detail : curl_easy_strerror(code), stderr);
    return code != CURLE_OK || fflush(stdout) != 0;
}

/* ---- In the builder ---- */

struct sink {
    int file;
    struct sha256_ctx hash;
};

static int save_output(int output, void *owner, struct error *error)
{
    struct sink *sink = owner;
    static uint8_t block[MIB];
    ssize_t size;
    while ((size = read_full(output, block, sizeof(block))) > 0) {
        if (check_free_space(sink->file, (uint64_t)size, error) < 0)
            return -1;
        if (write_all(sink->file, block, (size_t)size) < 0)
            return fail_errno(error, "cannot write to the store");
        sha256_update(&sink->hash, (size_t)size, block);
    }
    return size < 0 ? fail_errno(error, "reading failed") : 0;
}

/* Without a login or a query, either of which may hold a secret from --build-arg. */
static char *url_to_show(const char *url)
{
    const char *host = strstr(url, "//") + 2;
    const char *at = memrchr(host, '@', strcspn(host, "?#"));
    const char *rest = at ? at + 1 : host;
    return xasprintf("%.*s%.*s", (int)(host - url), url, (int)strcspn(rest, "?#"), rest);
}

int download(const struct build *build, const char *url, int file, struct digest *digest,
             struct error *error)
{
    AUTO_CLOSE int errors = memfd_create("errors", MFD_CLOEXEC);
    if (errors < 0)
        return fail_errno(error, "cannot make a memory file");
    AUTO_FREE char *program = installed_path("libexec/hutch/hutch-build");
    AUTO_JSON cJSON *flags = cJSON_Duplicate(build->sandbox_flags, true);
    cJSON_AddStringToObject(flags, "image", IMAGE_HOST);
    flags_add(flags, "volume", xasprintf("%s:" PROGRAM_INSIDE ":ro", program));
    AUTO_STRINGS struct strings argv = {0};
    AUTO_STRINGS struct strings env = {0};
    strings_add(&argv, PROGRAM_INSIDE);
    strings_add(&argv, FETCH_VERB);
    strings_add(&argv, url);
    add_proxies(build, &env);
    struct sink sink = {.file = file};
    sha256_init(&sink.hash);
    struct sandboxed job = {flags, NULL, &argv, &env, errors, save_output, &sink};
    if (run_sandboxed(build, &job, error) == 0) {
        *digest = digest_finish(&sink.hash);
        return 0;
    }
    char said[CURL_ERROR_SIZE] = "";
    bool has_said = pread(errors, said, sizeof(said) - 1, 0) > 0;
    AUTO_FREE char *shown = url_to_show(url);
    error_prepend(error, "cannot fetch %.300s: %s%s", shown, said, has_said ? "; " : "");
    return -1;
}
