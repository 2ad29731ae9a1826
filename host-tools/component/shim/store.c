/* wasi:keyvalue and wasi:config, over the store. A bucket is the name of a collection. */
#include "shim.h"

/* The most keys in an answer to LIST. */
enum { PAGE_KEYS = 1000 };

static value ask_bucket(enum effect effect, value bucket, span key, span content) {
  return ask(effect, resource(bucket)->text, key, content);
}

static value read_key(value bucket, span key) { return ask_bucket(GET, bucket, key, LITERAL("")); }

static value store_error(value answer) {
  return answer.kind == NONE ? word("no-such-store") : tagged("other", answer);
}

static value write_key(value bucket, span key, span content) {
  value answer = ask_bucket(PUT, bucket, key, content);
  return answer.kind == BYTES ? word("ok") : err(store_error(answer));
}

static value delete_key(value bucket, span key) {
  value answer = ask_bucket(DELETE, bucket, key, LITERAL(""));
  return answer.kind == STRING ? err(store_error(answer)) : word("ok");
}

/* The setting is the collection that stands for the default bucket, if there is one. */
HANDLER(bucket_open) {
  value name = call->arguments[0];
  if (call->setting.kind == STRING && (is_word(&name, "") || is_word(&name, "default")))
    name = call->setting;
  return name.text.length > 0 ? ok(new_resource(name)) : err(word("no-such-store"));
}

HANDLER(bucket_get) {
  value answer = read_key(call->arguments[0], call->arguments[1].text);
  return answer.kind == STRING ? err(store_error(answer)) : ok(answer);
}

HANDLER(bucket_exists) {
  value answer = read_key(call->arguments[0], call->arguments[1].text);
  return answer.kind == STRING ? err(store_error(answer)) : ok(boolean(answer.kind == BYTES));
}

HANDLER(bucket_set) {
  return write_key(call->arguments[0], call->arguments[1].text, call->arguments[2].text);
}

HANDLER(bucket_delete) { return delete_key(call->arguments[0], call->arguments[1].text); }

/* A cursor is a page's last key. The setting says that it must be a number, which is then that
 * key's place among those that this call has kept, from 1. */
HANDLER(bucket_list) {
  static value kept = {.kind = ARRAY};
  value cursor = call->arguments[1];
  span after = cursor.text;
  if (cursor.kind == UNSIGNED && cursor.bits > 0) {
    const value *key = kept.first;
    for (uint64_t place = 1; key && place < cursor.bits; place++) key = key->next;
    if (!key) return err(store_error(word("a numbered cursor holds only in the call that got it")));
    after = key->text;
  }
  value answer = ask_bucket(LIST, call->arguments[0], after, LITERAL(""));
  if (answer.kind != BYTES) return err(store_error(answer));
  value keys = parse_json(answer.text), page = tagged("keys", keys);
  if (count(&keys) == PAGE_KEYS) {
    cursor = *keys.last;
    if (call->setting.bits) {
      push(&kept, cursor);
      keep();
      cursor = integer(count(&kept));
    }
    set_member(&page, LITERAL("cursor"), cursor);
  }
  return ok(page);
}

/* The setting says that a missing key has a pair too. */
HANDLER(bucket_get_many) {
  value found = {.kind = ARRAY};
  EACH (key, &call->arguments[1]) {
    value answer = read_key(call->arguments[0], key->text);
    if (answer.kind == STRING) return err(store_error(answer));
    push(&found, answer.kind == NONE && !call->setting.bits ? answer : pair(*key, answer));
  }
  return ok(found);
}

HANDLER(bucket_set_many) {
  EACH (entry, &call->arguments[1]) {
    value outcome = write_key(call->arguments[0], entry->first->text, entry->last->text);
    if (!is_word(&outcome, "ok")) return outcome;
  }
  return word("ok");
}

HANDLER(bucket_delete_many) {
  EACH (key, &call->arguments[1]) {
    value outcome = delete_key(call->arguments[0], key->text);
    if (!is_word(&outcome, "ok")) return outcome;
  }
  return word("ok");
}

/* A call is a transaction, so a read and then a write are atomic. A counter is decimal text. */
HANDLER(bucket_increment) {
  value answer = read_key(call->arguments[0], call->arguments[1].text), delta = call->arguments[2];
  if (answer.kind == STRING) return err(store_error(answer));
  value digits = answer.kind == NONE ? word("0") : string(answer.text);
  bool is_signed = delta.kind == SIGNED;
  uint64_t before;
  int64_t signed_sum;
  if (!to_integer(&digits, sizeof before, is_signed, &before) ||
      (is_signed ? __builtin_add_overflow((int64_t)before, (int64_t)delta.bits, &signed_sum)
                 : before + delta.bits < before)) {
    return err(store_error(word("the value is not a decimal integer, or the sum is out of range")));
  }
  uint64_t sum = before + delta.bits;
  bool is_negative = is_signed && (int64_t)sum < 0;
  char *mark = extend(0);
  if (is_negative) put(LITERAL("-"));
  put_digits(is_negative ? -sum : sum);
  value outcome = write_key(call->arguments[0], call->arguments[1].text, text_since(mark));
  return is_word(&outcome, "ok") ? ok(integer(sum)) : outcome;
}

static value new_swap(value bucket, value key, value current) {
  value swap = tagged("bucket", bucket);
  set_member(&swap, LITERAL("key"), key);
  set_member(&swap, LITERAL("current"), current);
  return new_resource(swap);
}

HANDLER(swap_create) {
  value answer = read_key(call->arguments[0], call->arguments[1].text);
  if (answer.kind == STRING) return err(store_error(answer));
  return ok(new_swap(call->arguments[0], call->arguments[1], answer));
}

HANDLER(swap_current) { return ok(member(resource(call->arguments[0]), "current")); }

HANDLER(swap_finish) {
  const value *swap = resource(call->arguments[0]);
  value bucket = member(swap, "bucket"), key = member(swap, "key"), seen = member(swap, "current");
  value answer = read_key(bucket, key.text);
  if (answer.kind == STRING) return err(tagged("store-error", store_error(answer)));
  if (answer.kind != seen.kind || !equal(answer.text, seen.text)) {
    return err(tagged("cas-failed", new_swap(bucket, key, answer)));
  }
  value outcome = write_key(bucket, key.text, call->arguments[1].text);
  return is_word(&outcome, "ok") ? outcome : err(tagged("store-error", *outcome.first));
}

/* For these two, the setting is the collection that holds the configuration. */

HANDLER(config_get) {
  value answer = ask(GET, call->setting.text, call->arguments[0].text, LITERAL(""));
  return answer.kind == STRING ? err(tagged("upstream", answer)) : ok(answer);
}

HANDLER(config_get_all) {
  value all = {.kind = ARRAY};
  span from = LITERAL("");
  do {
    value answer = ask(SCAN, call->setting.text, from, LITERAL(""));
    if (answer.kind != BYTES) return err(tagged("upstream", reason_of(answer)));
    from = read_page(answer.text, &all);
  } while (from.length > 0);
  return ok(all);
}
