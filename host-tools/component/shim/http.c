/* wasi:http's outgoing requests, each of which becomes one effect.
 *
 * Fields are an array of pairs. A request is also its body, that body's stream and its future
 * response; a response is also its body and that body's stream.
 */
#include "shim.h"

static bool is_named(const value *field, span name) {
  return equal_ignoring_case(field->first->text, name);
}

static value values_of(const value *fields, span name) {
  value values = {.kind = ARRAY};
  EACH (field, fields) {
    if (is_named(field, name)) push(&values, *field->last);
  }
  return values;
}

/* A copy of the fields, but for those with this name. */
static value without(const value *fields, span name) {
  value rest = {.kind = ARRAY};
  EACH (field, fields) {
    if (!is_named(field, name)) push(&rest, *field);
  }
  return rest;
}

HANDLER(fields_from_list) { return ok(new_resource(call->arguments[0])); }

HANDLER(fields_clone) { return new_resource(without(resource(call->arguments[0]), LITERAL(""))); }

HANDLER(fields_entries) { return *resource(call->arguments[0]); }

HANDLER(fields_get) { return values_of(resource(call->arguments[0]), call->arguments[1].text); }

HANDLER(fields_has) {
  return boolean(values_of(resource(call->arguments[0]), call->arguments[1].text).first);
}

HANDLER(fields_append) {
  push(resource(call->arguments[0]), pair(call->arguments[1], call->arguments[2]));
  keep();
  return word("ok");
}

/* With no values, it deletes. */
HANDLER(fields_set) {
  value *fields = resource(call->arguments[0]);
  *fields = without(fields, call->arguments[1].text);
  EACH (given, &call->arguments[2]) push(fields, pair(call->arguments[1], *given));
  keep();
  return word("ok");
}

HANDLER(request_create) {
  value request = tagged("headers", call->arguments[0]);
  set_member(&request, LITERAL("method"), word("get"));
  set_member(&request, LITERAL("chunks"), (value){.kind = ARRAY});
  return new_resource(request);
}

HANDLER(request_body) {
  set_member(resource(call->arguments[0]), LITERAL("open"), boolean(true));
  keep();
  return ok(call->arguments[0]);
}

HANDLER(body_finish) {
  value *request = resource(call->arguments[0]);
  set_member(request, LITERAL("open"), boolean(false));
  keep();
  advance_request(request);
  return word("ok");
}

/* The name of a case such as `get`, or the payload of `other`. */
static span spelling(value variant) {
  return variant.kind == OBJECT ? variant.first->text : variant.text;
}

static span path_of(const value *request) {
  span path = member(request, "path-with-query").text;
  char *mark = extend(0);
  if (path.length == 0 || path.start[0] != '/') put(LITERAL("/"));
  put(path);
  return text_since(mark);
}

static span origin_of(const value *request) {
  value scheme = member(request, "scheme");
  span authority = member(request, "authority").text, usual = LITERAL(":443");
  if (authority.length > usual.length &&
      equal((span){authority.start + authority.length - usual.length, usual.length}, usual)) {
    authority.length -= usual.length;
  }
  char *mark = extend(0);
  put(is_word(&scheme, "HTTP") ? LITERAL("http")
      : scheme.kind == OBJECT  ? spelling(scheme)
                               : LITERAL("https"));
  put(LITERAL("://"));
  put(authority);
  return text_since(mark);
}

static bool is_under(span prefix, span path) {
  if (path.length < prefix.length || !equal(prefix, (span){path.start, prefix.length}))
    return false;
  return path.length == prefix.length || path.start[prefix.length] == '/' ||
         path.start[prefix.length] == '?';
}

static bool allows_method(const value *route, span method) {
  value methods = member(route, "methods");
  EACH (allowed, &methods) {
    if (equal_ignoring_case(allowed->text, method)) return true;
  }
  return false;
}

/* The routes come in the order of preference. If none allows the request, it goes to the nearest
 * at its origin, so that the gate refuses it in its own words and logs that. */
static value route_of(const value *routes, const value *request, span origin) {
  span path = path_of(request), method = spelling(member(request, "method"));
  value chosen = NOTHING;
  int best = -1;
  EACH (route, routes) {
    int fit = 2 * is_under(member(route, "path").text, path) + allows_method(route, method);
    if (fit > best && equal_ignoring_case(member(route, "origin").text, origin)) {
      chosen = *route;
      best = fit;
    }
  }
  return chosen;
}

HANDLER(http_handle) {
  value *request = resource(call->arguments[0]);
  span origin = origin_of(request);
  value route = route_of(&call->setting, request, origin);
  if (route.kind == NONE) {
    report("when this tool was added, the project had no net.egress destination at ", origin);
    return err(word("HTTP-request-denied"));
  }
  set_member(request, LITERAL("route"), route);
  keep();
  advance_request(request);
  return ok(call->arguments[0]);
}

/* Whether no more can be written, though the component may not have said so. */
static bool is_whole(const value *request) {
  value method = member(request, "method"), chunks = member(request, "chunks");
  if (!member(request, "open").bits || is_word(&method, "get") || is_word(&method, "head"))
    return true;
  const value *length =
      values_of(resource(member(request, "headers")), LITERAL("content-length")).first;
  if (!length) return false;
  value digits = string(length->text);
  uint64_t promised, written = 0;
  EACH (chunk, &chunks) written += chunk->text.length;
  return to_integer(&digits, sizeof promised, false, &promised) && written >= promised;
}

bool advance_request(value *request) {
  if (member(request, "outcome").kind != NONE) return true;
  value route = member(request, "route"), chunks = member(request, "chunks");
  if (route.kind == NONE || !is_whole(request)) return false;
  char *mark = extend(0);
  EACH (chunk, &chunks) put(chunk->text);
  span body = text_since(mark);
  /* A component may insist on sending a key. The gateway sends the real one in its place. */
  value headers =
      without(resource(member(request, "headers")), member(&route, "secret-header").text);
  value fetched = fetch(member(&route, "name").text, spelling(member(request, "method")),
                        path_of(request), &headers, body);
  value response = member(&fetched, "ok"), outcome;
  if (response.kind == NONE) {
    report("the request failed: ", fetched.first->text);
    outcome = err(tagged("internal-error", *fetched.first));
  } else {
    set_member(&response, LITERAL("headers"), new_resource(member(&response, "headers")));
    outcome = ok(new_resource(response));
  }
  set_member(request, LITERAL("outcome"), outcome);
  keep();
  return true;
}

HANDLER(future_response) {
  value *request = resource(call->arguments[0]);
  return advance_request(request) ? ok(member(request, "outcome")) : NOTHING;
}
