/* The proxy's parser: whatever it takes, it must write out as one request that means the same. */
#include "netns/http.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define AUTO_REQUEST __attribute__((cleanup(http_request_free)))

static void check_pieces_make_no_difference(struct http_body body, const char *data, size_t size)
{
    struct http_body whole = body;
    ssize_t taken = http_body_take(&whole, data, size);
    ssize_t total = 0;
    for (size_t i = 0; i < size && total >= 0; i++) {
        ssize_t one = http_body_take(&body, data + i, 1);
        total = one < 0 ? -1 : total + one;
    }
    require(total == taken && taken <= (ssize_t)size);
}

static void check_is_one_clean_head(const struct buffer *head)
{
    require(strlen(head->data) == head->size);
    require(http_head_size(head->data, head->size, 0) == head->size);
    for (size_t i = 1; i < head->size; i++)
        require((head->data[i - 1] == '\r') == (head->data[i] == '\n'));
    const char *host = strcasestr(head->data, "\nHost:");
    require(host && !strcasestr(host + 1, "\nHost:"));
    require(!strcasestr(head->data, "\nContent-Length:") ||
            !strcasestr(head->data, "\nTransfer-Encoding:"));
}

static void check_request(const struct http_request *request)
{
    struct in_addr loose;
    require(address_parse(request->host, &(struct in6_addr){0}) ||
            !inet_aton(request->host, &loose));
    require(request->port > 0);

    AUTO_BUFFER struct buffer sent = {0};
    http_write_request(request, "", &sent);
    check_is_one_clean_head(&sent);
    AUTO_REQUEST struct http_request again = {0};
    require(http_parse_request(sent.data, sent.size, &again) == NULL);
    require(strcmp(again.host, request->host) == 0 && again.port == request->port);
    require(again.is_tunnel == request->is_tunnel);
    require(again.body.stage == request->body.stage && again.body.left == request->body.left);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    size_t head_size = http_head_size(text, size, 0);
    size_t piecewise = 0;
    for (size_t seen = 0; seen < size && piecewise == 0; seen++)
        piecewise = http_head_size(text, seen + 1, seen);
    require(piecewise == head_size);
    if (head_size == 0)
        return 0;

    AUTO_BUFFER struct buffer reply = {0};
    if (http_rewrite_reply(text, head_size, &reply) >= 200)
        require(strstr(reply.data, "\r\nConnection: close\r\n\r\n"));

    AUTO_REQUEST struct http_request request = {0};
    if (http_parse_request(text, head_size, &request) == NULL) {
        check_request(&request);
        check_pieces_make_no_difference(request.body, text + head_size, size - head_size);
    }
    return 0;
}
