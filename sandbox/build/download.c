/* Fetches the URL of an ADD. Runs as the caller, with the caller's network. */
#include "sandbox/build/build.h"

#include <curl/curl.h>

#define PATIENCE_SECONDS 60L
#define MAX_REDIRECTS 10L

struct sink {
    int file;
    struct sha256_ctx hash;
};

static size_t on_data(char *data, size_t one, size_t size, void *owner)
{
    (void)one;
    struct sink *sink = owner;
    sha256_update(&sink->hash, size, (const uint8_t *)data);
    return write_all(sink->file, data, size) < 0 ? 0 : size;
}

int download(const char *url, const char *checksum, int file, struct error *error)
{
    struct sink sink = {.file = file};
    sha256_init(&sink.hash);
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
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &sink);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_cleanup(curl);
    if (code != CURLE_OK)
        return fail(error, "cannot fetch %.300s: %s", url,
                    *detail ? detail : curl_easy_strerror(code));
    struct digest digest = digest_finish(&sink.hash);
    return checksum ? digest_check(&digest, checksum, error) : 0;
}
