/* Standard streams, variables, clocks, randomness and exit, over WASI preview 1. */
#include "shim.h"

#define WASI(name) \
  __attribute__((import_module("wasi_snapshot_preview1"), import_name(#name))) wasi_##name

uint32_t WASI(fd_read)(uint32_t stream, address buffers, uint32_t count, address total);
uint32_t WASI(fd_write)(uint32_t stream, address buffers, uint32_t count, address total);
uint32_t WASI(environ_sizes_get)(address count, address length);
uint32_t WASI(environ_get)(address starts, address text);
uint32_t WASI(clock_time_get)(uint32_t clock, uint64_t precision, address nanoseconds);
uint32_t WASI(poll_oneoff)(address subscriptions, address events, uint32_t count, address total);
uint32_t WASI(random_get)(address buffer, uint32_t length);
_Noreturn void WASI(proc_exit)(uint32_t status);

enum { READ_BYTES = 16 << 10, NANOSECONDS = 1000000000 };

/* Whether standard error ends in the middle of a line. */
static bool is_in_line;

span read_input(void) {
  char *mark = extend(0);
  uint32_t got = 0;
  do {
    char *room = extend(READ_BYTES);
    uint32_t buffer[] = {address_of(room), READ_BYTES};
    wasi_fd_read(STANDARD_INPUT, address_of(buffer), 1, address_of(&got));
    release(room + got);
  } while (got > 0);
  return text_since(mark);
}

void write_to(uint32_t stream, span text) {
  uint32_t buffer[] = {address_of(text.start), text.length}, written;
  wasi_fd_write(stream, address_of(buffer), 1, address_of(&written));
  if (stream == STANDARD_ERROR && text.length > 0) is_in_line = text.start[text.length - 1] != '\n';
}

void report(const char *text, span detail) {
  if (is_in_line) write_to(STANDARD_ERROR, LITERAL("\n"));
  write_to(STANDARD_ERROR, span_of(text));
  write_to(STANDARD_ERROR, detail);
  write_to(STANDARD_ERROR, LITERAL("\n"));
}

void fail(const char *text, span detail) {
  report(text, detail);
  wasi_proc_exit(1);
}

uint64_t now(uint32_t clock) {
  uint64_t nanoseconds = 0;
  wasi_clock_time_get(clock, 1, address_of(&nanoseconds));
  return nanoseconds;
}

void sleep_for(uint64_t nanoseconds) {
  uint64_t subscription[6] = {[2] = MONOTONIC_CLOCK, [3] = nanoseconds}, event[4];
  uint32_t total;
  wasi_poll_oneoff(address_of(subscription), address_of(event), 1, address_of(&total));
}

static value random_integer(void) {
  uint64_t bits = 0;
  wasi_random_get(address_of(&bits), sizeof bits);
  return integer(bits);
}

HANDLER(random_u64) { return random_integer(); }

HANDLER(random_seed) { return pair(random_integer(), random_integer()); }

HANDLER(random_bytes) {
  uint32_t length = call->arguments[0].bits > UINT32_MAX ? UINT32_MAX : call->arguments[0].bits;
  span text = {extend(length), length};
  wasi_random_get(address_of(text.start), length);
  return bytes(text);
}

HANDLER(monotonic_now) { return integer(now(MONOTONIC_CLOCK)); }

HANDLER(wall_now) {
  uint64_t time = now(WALL_CLOCK);
  value moment = tagged("seconds", integer(time / NANOSECONDS));
  set_member(&moment, LITERAL("nanoseconds"), integer(time % NANOSECONDS));
  return moment;
}

HANDLER(cli_environment) {
  uint32_t total = 0, length = 0;
  wasi_environ_sizes_get(address_of(&total), address_of(&length));
  address *starts = allocate(total * sizeof *starts);
  char *text = extend(length);
  wasi_environ_get(address_of(starts), address_of(text));
  value variables = {.kind = ARRAY};
  for (uint32_t i = 0; i < total; i++) {
    char *name = text + (starts[i] - address_of(text)), *equals = strchr(name, '=');
    push(&variables, pair(string((span){name, equals - name}), word(equals + 1)));
  }
  return variables;
}

/* The setting says whether the component is a command, for which exiting is a way to succeed. */
HANDLER(cli_exit) {
  value *status = &call->arguments[0];
  if (!call->setting.bits) fail("the component exited without a result", LITERAL(""));
  wasi_proc_exit(status->kind == UNSIGNED ? status->bits : !is_word(status, "ok"));
}

HANDLER(log_message) {
  report("", call->arguments[2].text);
  return NOTHING;
}
