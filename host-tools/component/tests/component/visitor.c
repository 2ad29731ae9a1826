/* A component that speaks the canonical ABI by hand, for the world in visitor.wit. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define FROM(interface, name) \
  __attribute__((import_module("wasi:" interface "@0.2.3"), import_name(name)))
#define HTTP(name) FROM("http/types", name)
#define TEXT(text) (text), strlen(text)

typedef uint32_t word;

FROM("cli/stdout", "get-stdout") word get_stdout(void);
FROM("clocks/monotonic-clock", "now") uint64_t monotonic_now(void);
FROM("clocks/monotonic-clock", "subscribe-duration") word timer(uint64_t);
FROM("clocks/wall-clock", "now") void wall_now(uint64_t *);
FROM("random/random", "get-random-u64") uint64_t random_u64(void);
FROM("sockets/tcp-create-socket", "create-tcp-socket") void create_socket(word, word *);
FROM("io/poll", "poll") void poll_any(word *, size_t, word *);
FROM("io/poll", "[method]pollable.block") void block(word);
FROM("io/streams", "[method]input-stream.blocking-read") void read_some(word, uint64_t, word *);
FROM("io/streams", "[method]output-stream.blocking-write-and-flush")
void write_all(word, const char *, size_t, word *);
FROM("http/outgoing-handler", "handle") void handle(word, word, word, word *);
HTTP("[constructor]fields") word new_fields(void);
HTTP("[method]fields.append") word append(word, const char *, size_t, const char *, size_t);
HTTP("[method]fields.entries") void entries(word, word *);
HTTP("[resource-drop]fields") void drop_fields(word);
HTTP("[constructor]outgoing-request") word new_request(word);
HTTP("[method]outgoing-request.body") void request_body(word, word *);
HTTP("[method]outgoing-request.set-method") word set_method(word, word, word, word);
HTTP("[method]outgoing-request.set-path-with-query") word set_path(word, word, char *, size_t);
HTTP("[method]outgoing-request.set-authority") word set_authority(word, word, char *, size_t);
HTTP("[method]outgoing-body.write") void body_stream(word, word *);
HTTP("[static]outgoing-body.finish") word finish(word, word, word);
HTTP("[method]future-incoming-response.subscribe") word subscribe(word);
HTTP("[method]future-incoming-response.get") void get_response(word, word *);
HTTP("[method]incoming-response.status") word status(word);
HTTP("[method]incoming-response.headers") word headers(word);
HTTP("[method]incoming-response.consume") void consume(word, word *);
HTTP("[method]incoming-body.stream") void content_stream(word, word *);

__attribute__((export_name("cabi_realloc"))) void *reallocate(void *old, size_t old_size,
                                                              size_t alignment, size_t size) {
  return realloc(old, size + 1);
}

/* What an import returned, and what an export returns. */
static word got[8];
static _Alignas(8) word result[12];

static uint8_t tag(int index) { return (uint8_t)got[index]; }

/* `at` is where the result's payload starts. */
static word *failure(int at, const char *reason) {
  result[0] = 1;
  result[at] = (word)reason;
  result[at + 1] = strlen(reason);
  return result;
}

/* With a body it posts, but to /search, and writes the body in two parts after it has handed over
 * the request. */
__attribute__((export_name("visit"))) word *visit(char *authority, size_t authority_length,
                                                  char *path, size_t path_length, word has_body,
                                                  char *body, size_t body_length) {
  enum { GET, HEAD, POST };
  word fields = new_fields();
  append(fields, TEXT("Accept"), TEXT("text/plain"));
  append(fields, TEXT("User-Agent"), TEXT("visitor"));
  append(fields, TEXT("accept"), TEXT("*/*"));
  word request = new_request(fields);
  int is_search = path_length == strlen("/search") && memcmp(path, "/search", path_length) == 0;
  set_method(request, has_body && !is_search ? POST : GET, 0, 0);
  set_authority(request, 1, authority, authority_length);
  set_path(request, 1, path, path_length);
  request_body(request, got);
  word outgoing = got[1];
  handle(request, 0, 0, got);
  if (tag(0)) return failure(1, "denied");
  word future = got[1];
  if (has_body) {
    body_stream(outgoing, got);
    word stream = got[1];
    write_all(stream, body, body_length / 2, got);
    get_response(future, got);
    if (tag(0)) return failure(1, "sent too soon");
    write_all(stream, body + body_length / 2, body_length - body_length / 2, got);
  }
  finish(outgoing, 0, 0);
  block(subscribe(future));
  get_response(future, got);
  if (tag(2)) return failure(1, "lost");

  word response = got[3];
  result[1] = status(response);
  fields = headers(response);
  entries(fields, &result[2]);
  drop_fields(fields);
  consume(response, got);
  content_stream(got[1], got);
  word stream = got[1];
  static char content[1 << 21];
  result[4] = (word)content;
  for (read_some(stream, 1000, got); !tag(0); read_some(stream, 1000, got)) {
    memcpy(content + result[5], (char *)got[1], got[2]);
    result[5] += got[2];
  }
  return result;
}

__attribute__((export_name("look-around"))) word *look_around(word fail) {
  write_all(get_stdout(), TEXT("printed"), got);
  if (fail) return failure(2, "as asked");
  uint64_t wall[2], start = monotonic_now();
  wall_now(wall);
  word timers[] = {timer(9000000000), timer(5000000000)};
  poll_any(timers, 2, got);
  uint64_t survey[] = {wall[0], (monotonic_now() - start) / 1000000000, *(word *)got[0],
                       random_u64(), 0};
  create_socket(0, got);
  survey[4] = tag(0) ? tag(1) : 0;
  memcpy(&result[2], survey, sizeof survey);
  return result;
}
