#include "cache.h"

#include <stdlib.h>
#include <string.h>

/* Good enough here. A real engine needs a hash that its users cannot collide. */
static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash + value + 1) * 0x9E3779B97F4A7C15u;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static uint64_t key_of(const Cache *cache, const Request *request, int index) {
    uint64_t key = request->salt;
#ifdef SEEDED_FAULT
    key = 0; /* One tenant is now served another's blocks. */
#endif
    for (int i = 0; i < (index + 1) * cache->block_size; i++) {
        key = mix(key, (uint64_t)request->tokens[i]);
    }
    return key;
}

/* The oldest block with this key, or 0. */
static int find_block(const Cache *cache, uint64_t key) {
    int best = 0;
    for (int id = 1; id <= cache->num_blocks; id++) {
        const Block *block = &cache->blocks[id];
        bool older = !best || block->keyed_at < cache->blocks[best].keyed_at;
        if (block->keyed_at && block->key == key && older) best = id;
    }
    return best;
}

static void hold(Cache *cache, int id) {
    if (cache->blocks[id].holders++) return;
    int *place = cache->free_ids, *end = cache->free_ids + --cache->num_free;
    while (*place != id) place++;
    memmove(place, place + 1, (size_t)(end - place) * sizeof *place);
}

int cache_schedule(Cache *cache, Request *request, int chunk) {
    int size = cache->block_size, hits = 0, available = cache->num_free;
    while (!request->table_length && (hits + 1) * size < request->num_tokens) {
        int id = find_block(cache, key_of(cache, request, hits));
        if (!id) break;
        available -= !cache->blocks[id].holders;
        request->table[hits++] = id;
    }
    int begin = request->num_scheduled + hits * size, left = request->num_tokens - begin;
    int end = begin + (chunk && chunk < left ? chunk : left);
    int needed = (end + size - 1) / size;
    if (needed - request->table_length - hits > available) return REFUSED;

    for (int i = 0; i < hits; i++) hold(cache, request->table[request->table_length++]);
    while (request->table_length < needed) {
        int id = request->table[request->table_length++] = cache->free_ids[0];
        cache->blocks[id].keyed_at = 0; /* This is the eviction. */
        hold(cache, id);
    }
    for (int index = begin / size; index < end / size; index++) {
        Block *block = &cache->blocks[request->table[index]];
        block->key = key_of(cache, request, index);
        block->keyed_at = ++cache->clock;
    }
    request->num_scheduled = end;
    return hits * size;
}

/* Blocks without a key go to the front of the line and the others to its back, deepest first. */
void cache_preempt(Cache *cache, Request *request) {
    int unkeyed = 0;
    while (request->table_length) {
        int id = request->table[--request->table_length];
        if (--cache->blocks[id].holders) continue;
        int *end = cache->free_ids + cache->num_free++;
        int *place = cache->blocks[id].keyed_at ? end : cache->free_ids + unkeyed++;
        memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
        *place = id;
    }
    request->num_scheduled = 0;
}

bool cache_reset(Cache *cache) {
    if (cache->num_free < cache->num_blocks) return false;
    for (int id = 1; id <= cache->num_blocks; id++) cache->blocks[id].keyed_at = 0;
    return true;
}

Request *cache_add(Cache *cache, const char *name, const char *salt) {
    Request *request = calloc(1, sizeof *request);
    request->name = strdup(name);
    while (salt && *salt) request->salt = mix(request->salt, (unsigned char)*salt++) * 3;
    /* No request is longer than the pool. */
    request->tokens = calloc((size_t)(cache->num_blocks * cache->block_size), sizeof(int32_t));
    request->table = calloc((size_t)cache->num_blocks, sizeof(int));
    request->next = cache->requests;
    return cache->requests = request;
}

Request *cache_find(Cache *cache, const char *name) {
    Request *request = cache->requests;
    while (request && strcmp(request->name, name) != 0) request = request->next;
    return request;
}

void cache_remove(Cache *cache, Request *request) {
    cache_preempt(cache, request);
    Request **link = &cache->requests;
    while (*link != request) link = &(*link)->next;
    *link = request->next;
    free(request->name);
    free(request->tokens);
    free(request->table);
    free(request);
}

Cache *cache_new(int block_size, int num_blocks) {
    Cache *cache = malloc(sizeof *cache);
    *cache = (Cache){.block_size = block_size, .num_blocks = num_blocks, .num_free = num_blocks};
    cache->blocks = calloc((size_t)num_blocks + 1, sizeof(Block));
    cache->free_ids = calloc((size_t)num_blocks, sizeof(int));
    for (int i = 0; i < num_blocks; i++) cache->free_ids[i] = i + 1;
    return cache;
}

void cache_free(Cache *cache) {
    if (!cache) return;
    while (cache->requests) cache_remove(cache, cache->requests);
    free(cache->blocks);
    free(cache->free_ids);
    free(cache);
}
