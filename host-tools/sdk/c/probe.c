/* A tool for the header's tests, which asks for the effect that its arguments name. */
#include <time.h>

#include "anchorite.h"

#define BYTES(text) (text).data, (text).length

static const char SCHEMA[] = ANCHORITE_JSON({
  "type": "object",
  "properties": {
    "op": {"type": "string"}, "target": {"type": "string"}, "key": {"type": "string"},
    "value": {"type": "string"}, "amount": {"type": "integer", "minimum": 0}
  },
  "required": ["op", "target", "key", "value"],
  "additionalProperties": false
});

static anchorite_text op, target, key, value, request;

static bool is(const char *name) { return op.data != NULL && strcmp(op.data, name) == 0; }

static void say(anchorite_text text) { fwrite(text.data, 1, text.length, stdout); }

static void done(int32_t status) {
  free(anchorite_check(status).data);
  fputs("done", stdout);
}

/* Leaves in `request` an object whose last member is the value. */
static void compose(const char *start) {
  FILE *out = open_memstream(&request.data, &request.length);
  fprintf(out, start, key.data);
  anchorite_escape(out, BYTES(value));
  fputs("\"}", out);
  fclose(out);
}

static void list(void) {
  const char *keys = anchorite_check(anchorite_store_list(BYTES(target), BYTES(key))).data;
  for (const char *item = anchorite_first(keys); item != NULL;) {
    say(key = anchorite_string(item));
    if ((item = anchorite_next(item)) != NULL) putchar(' ');
  }
  exit(0);
}

static void scan(void) {
  anchorite_scan objects = {.collection = target.data, .from = key.data, .before = "~"};
  while (anchorite_scan_next(&objects)) {
    printf("%s=", objects.key.data);
    say(objects.value);
    putchar(';');
  }
  exit(0);
}

static void fetch(void) {
  compose("{\"method\":\"POST\",\"path\":\"%s\",\"headers\":{\"accept\":\"text/plain\"},\"body\":\"");
  const char *reply = anchorite_check(anchorite_net_fetch(BYTES(target), BYTES(request))).data;
  const char *status = anchorite_member(reply, "status");
  printf("%ld ", status == NULL ? 0 : strtol(status, NULL, 10));
  say(key = anchorite_string(anchorite_member(anchorite_member(reply, "headers"), "etag")));
  putchar(' ');
  say(value = anchorite_string(anchorite_member(reply, "body")));
  exit(0);
}

int main(void) {
  const char *arguments = anchorite_arguments("Asks for one effect.", SCHEMA);
  const char *amount = anchorite_member(arguments, "amount");
  op = anchorite_string(anchorite_member(arguments, "op"));
  target = anchorite_string(anchorite_member(arguments, "target"));
  key = anchorite_string(anchorite_member(arguments, "key"));
  value = anchorite_string(anchorite_member(arguments, "value"));
  if (is("invoke") || is("spawn")) compose("{\"text\":\"");

  if (is("get")) {
    int32_t status = anchorite_store_get(BYTES(target), BYTES(key));
    if (status == ANCHORITE_MISSING) fputs("missing", stdout);
    else say(value = anchorite_check(status));
  } else if (is("list")) list();
  else if (is("scan")) scan();
  else if (is("put")) done(anchorite_store_put(BYTES(target), BYTES(key), BYTES(value)));
  else if (is("delete")) done(anchorite_store_delete(BYTES(target), BYTES(key)));
  else if (is("overwrite")) done(anchorite_store_overwrite(BYTES(target), BYTES(key), BYTES(value)));
  else if (is("erase")) done(anchorite_store_erase(BYTES(target), BYTES(key)));
  else if (is("release")) done(anchorite_store_release(BYTES(target), BYTES(key), BYTES(value)));
  else if (is("create")) done(anchorite_collection_create(BYTES(target)));
  else if (is("drop")) done(anchorite_collection_drop(BYTES(target)));
  else if (is("invoke")) say(key = anchorite_check(anchorite_tool_invoke(BYTES(target), BYTES(request))));
  else if (is("spawn")) done(anchorite_tool_spawn(BYTES(target), BYTES(request)));
  else if (is("publish")) say(key = anchorite_check(anchorite_sink_publish(BYTES(target), BYTES(value))));
  else if (is("pay") && amount != NULL) {
    say(key = anchorite_check(anchorite_sink_pay(BYTES(target), (int64_t)strtod(amount, NULL), BYTES(value))));
  } else if (is("fetch")) fetch();
  else if (is("binding")) {
    const char *bound = anchorite_binding(key.data);
    fputs(bound == NULL ? "missing" : bound, stdout);
  } else if (is("world")) printf("%lld %u%u", (long long)time(NULL), arc4random(), arc4random());
  else anchorite_fail("no such op");
  exit(0);
}
