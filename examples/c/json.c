#include "json.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64 };

static bool take(const char **at, const char *word) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, word, strlen(word)) != 0) return false;
    *at += strlen(word);
    return true;
}

static char *parse_string(const char **at) {
    if (!take(at, "\"")) return NULL;
    const char *start = *at;
    for (; **at != '"'; ++*at) {
        if (**at == '\\') ++*at;
        if (!**at) return NULL;
    }
    return strndup(start, (size_t)((*at)++ - start));
}

static bool parse_value(const char **at, Json *value, int depth);

static bool parse_items(const char **at, Json *parent, const char *closer, int depth) {
    if (take(at, closer)) return true;
    Json **tail = &parent->first;
    do {
        Json *item = *tail = calloc(1, sizeof *item);
        tail = &item->next;
        if (parent->kind == '{' && !((item->key = parse_string(at)) && take(at, ":"))) return false;
        if (!parse_value(at, item, depth + 1)) return false;
    } while (take(at, ","));
    return take(at, closer);
}

static bool parse_value(const char **at, Json *value, int depth) {
    if (depth > MAX_DEPTH) return false;
    take(at, "");
    value->kind = **at;
    if (take(at, "{")) return parse_items(at, value, "}", depth);
    if (take(at, "[")) return parse_items(at, value, "]", depth);
    if (take(at, "true") || take(at, "false") || take(at, "null")) return true;
    if (value->kind == '"') return (value->text = parse_string(at)) != NULL;
    const char *start = *at;
    value->kind = '0';
    value->number = strtod(start, (char **)at);
    return *at != start;
}

Json *json_parse(const char *text) {
    Json *value = calloc(1, sizeof *value);
    if (parse_value(&text, value, 0) && take(&text, "") && !*text) return value;
    json_free(value);
    return NULL;
}

void json_free(Json *value) {
    while (value) {
        Json *next = value->next;
        json_free(value->first);
        free(value->key);
        free(value->text);
        free(value);
        value = next;
    }
}

const Json *json_get(const Json *object, const char *key) {
    static const Json null = {.kind = 'n'};
    EACH(item, object) {
        if (item->key && strcmp(item->key, key) == 0) return item;
    }
    return &null;
}

bool json_is(const Json *value, const char *text) {
    return value->text && strcmp(value->text, text) == 0;
}

bool json_equal(const Json *one, const Json *other) {
    if (one->kind != other->kind || one->number != other->number) return false;
    if (one->text) return json_is(other, one->text);
    const Json *peer = other->first;
    EACH(item, one) {
        if (!peer || !json_equal(item, item->key ? json_get(other, item->key) : peer)) return false;
        peer = peer->next;
    }
    return !peer;
}
