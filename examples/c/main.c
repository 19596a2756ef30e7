/* The adapter: cachelaw's operations as calls of cache.h.
 *
 *     cc -o prefix-cache json.c cache.c main.c      (add -DSEEDED_FAULT for a wrong one)
 *     cachelaw check --exec ./prefix-cache
 *     ./prefix-cache cachelaw-vectors/prefix/vllm-0.35.json      (needs no Python)
 */
#include <stdio.h>
#include <stdlib.h>

#include "cache.h"
#include "json.h"

#define TRAITS                                                                    \
    "{\"salt\": true, \"caller_ensures_written\": true, "                         \
    "\"prompt_visible_at\": \"allocation\", \"decoded_visible_at\": \"allocation\"}"

static Cache *cache;

static int integer(const Json *object, const char *key) {
    return (int)json_get(object, key)->number;
}

static void open_cache(const Json *config) {
    cache_free(cache);
    cache = cache_new(integer(config, "block_size"), integer(config, "num_blocks"));
}

static void append(Request *request, const Json *tokens) {
    EACH(token, tokens) request->tokens[request->num_tokens++] = (int32_t)token->number;
}

/* Returns the tokens that hit, or REFUSED. Operations are always valid, so none is checked. */
static int perform(const Json *operation) {
    const Json *op = json_get(operation, "op"), *prompt = json_get(operation, "prompt");
    const char *name = json_get(operation, "request")->text;
    int chunk = integer(operation, "chunk");
    if (json_is(op, "commit")) return 0; /* Blocks were published when they were allocated. */
    if (json_is(op, "reset")) return cache_reset(cache) ? 0 : REFUSED;
    if (json_is(op, "admit")) {
        Request *request = cache_add(cache, name, json_get(prompt, "salt")->text);
        append(request, json_get(prompt, "tokens"));
        int hit = cache_schedule(cache, request, chunk);
        if (hit == REFUSED) cache_remove(cache, request);
        return hit;
    }
    Request *request = cache_find(cache, name);
    if (json_is(op, "release") || json_is(op, "abort")) {
        cache_remove(cache, request);
    } else if (json_is(op, "preempt")) {
        cache_preempt(cache, request);
    } else { /* advance, resume, or extend, which alone has tokens */
        append(request, json_get(operation, "tokens"));
        return cache_schedule(cache, request, chunk);
    }
    return 0;
}

static void observe(const Json *operation, FILE *out) {
    int hit = perform(operation);
    fprintf(out, "{\"refused\": %s, \"hit_tokens\": %d, \"free_blocks\": %d, \"tables\": {",
            hit == REFUSED ? "true" : "false", hit == REFUSED ? 0 : hit, cache->num_free);
    const char *comma = "";
    for (const Request *request = cache->requests; request; request = request->next) {
        if (!request->table_length) continue;
        fprintf(out, "%s\"%s\": [", comma, request->name);
        for (int i = 0; i < request->table_length; i++) {
            fprintf(out, i ? ", %d" : "%d", request->table[i]);
        }
        fputs("]", out);
        comma = ", ";
    }
    fputs("}}", out);
}

static void answer(const Json *call) {
    const Json *kind = call ? json_get(call, "call") : NULL;
    if (kind && json_is(kind, "describe")) {
        puts("{\"reply\": \"described\", \"format\": 1, \"subjects\": [{\"engine\": \"tiny-c\", "
             "\"version\": \"1.0\", \"contract\": \"prefix\", \"subject\": \"default\", "
             "\"profile\": \"vllm-0.35\", \"traits\": " TRAITS "}]}");
    } else if (kind && json_is(kind, "open")) {
        open_cache(json_get(call, "config"));
        puts("{\"reply\": \"opened\"}");
    } else if (kind && json_is(kind, "step") && cache) {
        fputs("{\"reply\": \"observed\", \"observation\": ", stdout);
        observe(json_get(call, "operation"), stdout);
        puts("}");
    } else {
        puts("{\"reply\": \"error\", \"message\": \"this call is not understood\"}");
    }
    fflush(stdout); /* Without this, the suite would wait for a reply that sits in a buffer. */
}

static bool passes(const Json *vector) {
    open_cache(json_get(vector, "config"));
    bool right = true;
    EACH(step, json_get(vector, "steps")) {
        char *text;
        size_t length;
        FILE *out = open_memstream(&text, &length);
        observe(json_get(step, "operation"), out);
        fclose(out);
        Json *observed = json_parse(text);
        EACH(field, observed) { /* Each field that this cache reports. */
            right &= json_equal(field, json_get(json_get(step, "observation"), field->key));
        }
        if (!right) printf("%s: wrong answer %s\n", json_get(vector, "name")->text, text);
        json_free(observed);
        free(text);
        if (!right) break; /* The later steps may no longer be valid. */
    }
    return right;
}

static int run_vectors(const Json *vectors) {
    int run = 0, failed = 0;
    Json *traits = json_parse(TRAITS);
    EACH(vector, vectors) {
        bool supported = true;
        EACH(need, json_get(vector, "needs")) supported &= json_get(traits, need->text)->kind == 't';
        run += supported;
        failed += supported && !passes(vector);
    }
    json_free(traits);
    printf("%d cases run, %d failed\n", run, failed);
    return failed || !run;
}

int main(int argc, char **argv) {
    FILE *in = argc > 1 ? fopen(argv[1], "r") : stdin;
    if (!in) {
        perror(argv[1]);
        return 2;
    }
    char *text = NULL;
    size_t room = 0;
    int status = in != stdin;
    while (getdelim(&text, &room, in == stdin ? '\n' : '\0', in) > 0) {
        Json *value = json_parse(text);
        if (in == stdin) answer(value);
        else if (value) status = run_vectors(json_get(value, "cases"));
        else fprintf(stderr, "%s is not JSON\n", argv[1]);
        json_free(value);
    }
    free(text);
    cache_free(cache);
    return status;
}
