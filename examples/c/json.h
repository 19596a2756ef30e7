/* Just enough JSON for the wire protocol and the vectors. In an engine, use your own library. */
#ifndef JSON_H
#define JSON_H

#include <stdbool.h>

typedef struct Json {
    char kind;  /* '{', '[', '"', '0' for a number, 't', 'f' or 'n' */
    char *key;  /* its name, if it is in an object */
    char *text; /* a string as it stood between its quotes, with its escapes */
    double number;
    struct Json *first, *next;
} Json;

#define EACH(item, parent) for (const Json *item = (parent)->first; item; item = item->next)

/* NULL if the text is not JSON. */
Json *json_parse(const char *text);
void json_free(Json *value);
/* A missing field reads as null, whose number is 0, whose text is NULL, and which has no items. */
const Json *json_get(const Json *object, const char *key);
bool json_is(const Json *value, const char *text);
bool json_equal(const Json *one, const Json *other);

#endif
