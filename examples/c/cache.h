/* A paged prefix cache with salts, in vLLM 0.35's order. It knows nothing of cachelaw. */
#ifndef CACHE_H
#define CACHE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct Request {
    char *name;
    uint64_t salt;
    int32_t *tokens;
    int *table;
    int num_tokens, num_scheduled, table_length;
    struct Request *next;
} Request;

typedef struct {
    int holders;
    uint64_t key;  /* a hash of the salt and of every token up to the end of this block */
    long keyed_at; /* when it got the key, or 0 if it has none */
} Block;

typedef struct {
    int block_size, num_blocks, num_free;
    Block *blocks; /* by id, from 1 */
    int *free_ids; /* the next victim first */
    long clock;
    Request *requests;
} Cache;

enum { REFUSED = -1 };

Cache *cache_new(int block_size, int num_blocks);
void cache_free(Cache *cache);
Request *cache_add(Cache *cache, const char *name, const char *salt);
Request *cache_find(Cache *cache, const char *name);
/* Give slots to up to `chunk` more tokens (0: all). Returns the tokens that hit, or REFUSED. */
int cache_schedule(Cache *cache, Request *request, int chunk);
void cache_preempt(Cache *cache, Request *request);
void cache_remove(Cache *cache, Request *request);
bool cache_reset(Cache *cache);

#endif
