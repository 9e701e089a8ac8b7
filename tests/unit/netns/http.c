/* What the proxy takes, and what it sends on. */
#include "netns/http.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#undef fail
#include <cmocka.h>

#define AUTO_REQUEST __attribute__((cleanup(http_request_free)))

static void a_request_is_written_afresh(void **state)
{
    (void)state;
    static const char head[] =
        "POST HTTP://A.test.:80?q#f HTTP/1.1\nhost: b.test\nX: y\n"
        "Proxy-Authorization: z\nconnection: upgrade\ncontent-length:  07 \n\n";
    AUTO_REQUEST struct http_request request = {0};
    assert_null(http_parse_request(head, strlen(head), &request));
    AUTO_BUFFER struct buffer out = {0};
    http_write_request(&request, NULL, &out);
    assert_string_equal(out.data, "POST /?q HTTP/1.1\r\nHost: a.test\r\nX: y\r\n"
                                  "Content-Length: 7\r\nConnection: close\r\n\r\n");
}

static void a_request_that_could_be_read_two_ways_is_refused(void **state)
{
    (void)state;
    static const char *const heads[] = {
        "GET http://a.test@b.test/ HTTP/1.1",
        "GET http://a.test\\.b.test/ HTTP/1.1",
        "GET http://a.test%2e/ HTTP/1.1",
        "GET http://a.test/ x HTTP/1.1",
        "GET http://a.test/\rx HTTP/1.1",
        "GET https://a.test/ HTTP/1.1",
        "CONNECT a.test HTTP/1.1",
        "CONNECT a.test:443/x HTTP/1.1",
        "connect http://a.test/ HTTP/1.1",
        "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked",
        "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1",
        "PUT http://a.test/ HTTP/1.1\r\nContent-Length: +1",
        "PUT http://a.test/ HTTP/1.1\r\nContent-Length : 1",
        "PUT http://a.test/ HTTP/1.1\r\nX: y\r\n Content-Length: 1",
        "PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: gzip, chunked",
        "PUT http://a.test/ HTTP/1.0\r\nTransfer-Encoding: chunked",
    };
    for (size_t i = 0; i < COUNT(heads); i++) {
        AUTO_FREE char *head = xasprintf("%s\r\n\r\n", heads[i]);
        AUTO_REQUEST struct http_request request = {0};
        if (!http_parse_request(head, strlen(head), &request))
            fail_msg("took %s", head);
    }
}

static void a_chunked_body_ends_where_it_says(void **state)
{
    (void)state;
    static const struct {
        const char *body;
        ssize_t taken;
    } cases[] = {
        {"2\r\n\r\n\r\n0\r\n\r\nGET", 12},
        {"a\r\nshort", 8},
        {"1\nx", -1},
        {"1;x\r\nx", -1},
        {"1\r\nxy", -1},
        {"\r\n", -1},
        {"0\r\nX: y\r\n", -1},
        {"10000000000000001\r\n", -1},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct http_body body = {CHUNK_START};
        assert_int_equal(http_body_take(&body, cases[i].body, strlen(cases[i].body)),
                         cases[i].taken);
    }
}

static void a_final_reply_says_that_the_connection_closes(void **state)
{
    (void)state;
    static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
    static const char final[] = "HTTP/1.1 404 No\r\nConnection: keep-alive\r\nX: y\r\n\r\n";
    AUTO_BUFFER struct buffer out = {0};
    assert_int_equal(http_rewrite_reply(interim, strlen(interim), &out), 100);
    assert_int_equal(http_rewrite_reply(final, strlen(final), &out), 404);
    assert_string_equal(out.data + strlen(interim),
                        "HTTP/1.1 404 No\r\nX: y\r\nConnection: close\r\n\r\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_written_afresh),
        cmocka_unit_test(a_request_that_could_be_read_two_ways_is_refused),
        cmocka_unit_test(a_chunked_body_ends_where_it_says),
        cmocka_unit_test(a_final_reply_says_that_the_connection_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
