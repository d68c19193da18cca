/* The routes, fields, tools and headers of the model APIs whose effect on a request's cost is
 * known. Under a budget, whatever is not listed is refused. Pure. */
#pragma once

#include "proto/base.h"
#include "proto/keys.pb-c.h"

/* False for a route that is neither metered nor free. A free one has the API NO_API. */
bool api_route(const char *method, const char *path, Portero__Api *api);

enum api_cost {
    COST_UNKNOWN,
    COST_BOUNDED,   /* by the body's size and its limit on output */
    COST_ADDS_TEXT, /* the provider adds text that the body does not hold */
    COST_UNBOUNDED, /* the provider runs a loop or another model, or charges other than by token */
};

enum api_cost api_field_cost(Portero__Api api, const char *name); /* at the top of the body */
enum api_cost api_tool_cost(const char *type);
enum api_cost api_content_cost(const char *type); /* of a part of a message */
enum api_cost api_model_cost(const char *model);
enum api_cost api_header_cost(const char *name); /* in lower case */

/* Values of `speed`, `service_tier` and `inference_geo`. */
bool api_mode_is_ordinary(const char *word);
bool api_mode_is_dearer(const char *word);
