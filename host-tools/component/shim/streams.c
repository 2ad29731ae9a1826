/* wasi:io: streams, and waiting for them and for timers.
 *
 * An input stream has the member "body", which is what is left to read. An output stream has "fd",
 * or else gathers "chunks". A pollable has "until" or "request", or else is always ready.
 */
#include "shim.h"

static value take(value stream, uint64_t most) {
  value *body = find(resource(stream), LITERAL("body"));
  if (!body || body->text.length == 0) return NOTHING;
  span taken = {body->text.start, most < body->text.length ? most : body->text.length};
  body->text.start += taken.length;
  body->text.length -= taken.length;
  return bytes(taken);
}

static void give(value stream, span text) {
  value descriptor = member(resource(stream), "fd");
  uint64_t number;
  if (to_integer(&descriptor, sizeof(uint32_t), false, &number)) {
    write_to(number, text);
    return;
  }
  if (text.length > 0 && member(resource(stream), "outcome").kind != NONE) {
    fail("the component wrote a body for a GET or a HEAD, or more than its content-length",
         LITERAL(""));
  }
  value *chunks = find(resource(stream), LITERAL("chunks"));
  if (chunks) push(chunks, bytes(text));
  keep();
}

static value closed(void) { return err(word("closed")); }

HANDLER(standard_input) {
  static value stream;
  if (stream.kind == NONE) stream = new_resource(tagged("body", bytes(read_input())));
  return stream;
}

HANDLER(stream_read) {
  value taken = take(call->arguments[0], call->arguments[1].bits);
  return taken.kind == NONE ? closed() : ok(taken);
}

HANDLER(stream_skip) {
  value taken = take(call->arguments[0], call->arguments[1].bits);
  return taken.kind == NONE ? closed() : ok(integer(taken.text.length));
}

HANDLER(stream_write) {
  give(call->arguments[0], call->arguments[1].text);
  return word("ok");
}

HANDLER(stream_write_zeroes) {
  uint32_t length = call->arguments[1].bits > UINT32_MAX ? UINT32_MAX : call->arguments[1].bits;
  give(call->arguments[0], (span){memset(extend(length), 0, length), length});
  return word("ok");
}

HANDLER(stream_splice) {
  value taken = take(call->arguments[1], call->arguments[2].bits);
  if (taken.kind == NONE) return closed();
  give(call->arguments[0], taken.text);
  return ok(integer(taken.text.length));
}

HANDLER(subscribe_instant) { return new_resource(tagged("until", call->arguments[0])); }

HANDLER(subscribe_duration) {
  uint64_t until;
  if (__builtin_add_overflow(now(MONOTONIC_CLOCK), call->arguments[0].bits, &until))
    until = UINT64_MAX;
  return new_resource(tagged("until", integer(until)));
}

HANDLER(subscribe_request) { return new_resource(tagged("request", call->arguments[0])); }

/* The nanoseconds until a pollable is ready, or UINT64_MAX if no time will make it so. */
static uint64_t wait_of(value pollable, uint64_t time) {
  value request = member(resource(pollable), "request");
  if (request.kind != NONE) return advance_request(resource(request)) ? 0 : UINT64_MAX;
  uint64_t until = member(resource(pollable), "until").bits;
  return until > time ? until - time : 0;
}

static value wait_for_any(const value *pollables) {
  for (;;) {
    value ready = {.kind = ARRAY};
    uint64_t time = now(MONOTONIC_CLOCK), shortest = UINT64_MAX;
    uint32_t index = 0;
    EACH (pollable, pollables) {
      uint64_t wait = wait_of(*pollable, time);
      if (wait == 0) push(&ready, integer(index));
      if (wait < shortest) shortest = wait;
      index++;
    }
    if (ready.first) return ready;
    if (shortest == UINT64_MAX) {
      fail("the component waits for a response, and has not finished its request's body",
           LITERAL(""));
    }
    sleep_for(shortest);
  }
}

HANDLER(poll_any) { return wait_for_any(&call->arguments[0]); }

HANDLER(poll_block) {
  value one = {.kind = ARRAY};
  push(&one, call->arguments[0]);
  return wait_for_any(&one);
}

HANDLER(poll_ready) { return boolean(wait_of(call->arguments[0], now(MONOTONIC_CLOCK)) == 0); }
