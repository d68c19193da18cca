/* The lists follow the request types in the official SDKs of Anthropic, OpenAI and OpenRouter, and
 * what Claude Code and Codex send. Entries are fnmatch() patterns. */
#include "broker/workers/proxy/api_terms.h"

#include "broker/shared/api_json.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const free_posts[] = {
    "*/v1/messages/count_tokens", "*/v1/responses/input_tokens", "*/v1/responses/*/cancel", NULL};

static const char *const free_gets[] = {
    "*/models", "*/v1/models/*", "*/v1/responses/*",
    /* Claude Code's connection test, settings, policies and checks on what it fetches */
    "/api/hello", "/api/claude_*", "/api/web/domain_info", "/api/directory/*",
    /* OpenRouter's account of what was spent */
    "/api/v1/key", "/api/v1/credits", "/api/v1/generation", NULL};

/* A server may take ';' or an escaped character for the end of the path. A colon, as in the name of
 * a fine-tuned model, ends none. */
static bool is_ambiguous(const char *path)
{
    for (const char *at = path; (at = strpbrk(at, "%;")); at++)
        if (!starts_with(at, "%3A"))
            return true;
    return false;
}

bool api_route(const char *method, const char *path, Portero__Api *api)
{
    *api = PORTERO__API__NO_API;
    if (is_ambiguous(path))
        return false;
    if (equal(method, "GET") || equal(method, "HEAD"))
        return api_matches(free_gets, path);
    if (equal(method, "DELETE"))
        return api_matches(LIST("*/v1/responses/*"), path);
    if (!equal(method, "POST"))
        return false;
    if (ends_with(path, "/v1/messages"))
        *api = PORTERO__API__ANTHROPIC_MESSAGES;
    else if (ends_with(path, "/chat/completions"))
        *api = PORTERO__API__OPENAI_CHAT;
    else if (ends_with(path, "/responses"))
        *api = PORTERO__API__OPENAI_RESPONSES;
    else if (ends_with(path, "/responses/compact"))
        *api = PORTERO__API__OPENAI_COMPACT;
    return *api != PORTERO__API__NO_API || api_matches(free_posts, path);
}

static const char *const common_fields[] = {
    "model", "max_tokens", "stream", "tools", "tool_choice", "temperature", "top_p", "top_k",
    "metadata", "user", "service_tier", "speed", "inference_geo", "cache_control", "thinking",
    "context_management",
    /* OpenRouter's */
    "provider", "session_id", "trace", "debug", "transforms", "usage", NULL};

static const char *const anthropic_fields[] = {"messages",
                                               "system",
                                               "stop_sequences",
                                               "output_config",
                                               "output_format",
                                               "compaction",
                                               "diagnostics",
                                               "safeguards",
                                               "billing_policy",
                                               "fallback_credit_token",
                                               "server_timeout_minutes",
                                               "anthropic_version",
                                               "anthropic_beta",
                                               NULL};

static const char *const openai_fields[] = {"stream_options",
                                            "parallel_tool_calls",
                                            "reasoning",
                                            "store",
                                            "modalities",
                                            "moderation",
                                            "prompt_cache_key",
                                            "prompt_cache_options",
                                            "prompt_cache_retention",
                                            "safety_identifier",
                                            "top_logprobs",
                                            "frequency_penalty",
                                            "presence_penalty",
                                            "seed",
                                            NULL};

static const char *const chat_fields[] = {
    "messages", "max_completion_tokens", "n", "prediction", "functions", "function_call",
    "logit_bias", "logprobs", "reasoning_effort", "response_format", "stop", "verbosity",
    /* those of compatible hosts */
    "min_p", "top_a", "repetition_penalty", "include_reasoning", "reasoning_format",
    "enable_thinking", "chat_template_kwargs", NULL};

static const char *const responses_fields[] = {
    "input", "instructions", "max_output_tokens", "max_tool_calls",  "background", "include",
    "text",  "truncation",   "client_metadata",   "access_programs", NULL};

static const char *const remembering_fields[] = {"previous_response_id", "conversation", "thread",
                                                 "resumption", NULL};

/* These would be refused as unknown. They are listed so that no --allow lets them through. */
static const char *const unbounded_fields[] = {
    "mcp_servers", "container",    "fallbacks", "prompt",  "web_search_options",
    "audio",       "multi_agent",  "models",    "plugins", "route",
    "preset",      "image_config", "best_of",   NULL};

enum api_cost api_field_cost(Portero__Api api, const char *name)
{
    const char *const *own = api == PORTERO__API__ANTHROPIC_MESSAGES ? anthropic_fields
                             : api == PORTERO__API__OPENAI_CHAT      ? chat_fields
                                                                     : responses_fields;

    if (api_matches(common_fields, name) || api_matches(own, name) ||
        (own != anthropic_fields && api_matches(openai_fields, name)))
        return COST_BOUNDED;
    if (api_matches(remembering_fields, name))
        return COST_ADDS_TEXT;
    /* Some servers match keys without regard to case, and would read another model or limit. */
    if (api_matches(unbounded_fields, name) ||
        name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-")])
        return COST_UNBOUNDED;
    return COST_UNKNOWN;
}

/* Tools that the caller runs and the provider describes. */
static const char *const predefined_tools[] = {"bash_2*",
                                               "text_editor_2*",
                                               "memory_2*",
                                               "wait_2*",
                                               "browser_toolset_2*",
                                               "computer_2*",
                                               "computer_toolset_2*",
                                               "computer",
                                               "computer_use_preview",
                                               "local_shell",
                                               "apply_patch",
                                               NULL};

enum api_cost api_tool_cost(const char *type)
{
    if (api_matches(LIST("function", "custom", "namespace"), type))
        return COST_BOUNDED;
    return api_matches(predefined_tools, type) ? COST_ADDS_TEXT : COST_UNBOUNDED;
}

/* Images and documents are among these, as the estimate has rules of its own for them. */
static const char *const plain_content[] = {"text",
                                            "*_text",
                                            "refusal",
                                            "thinking",
                                            "redacted_thinking",
                                            "encrypted_content",
                                            "compaction",
                                            "fallback",
                                            "tool_*",
                                            "*_tool_*",
                                            "*_result",
                                            "browser_state",
                                            "image",
                                            "image_url",
                                            "input_image",
                                            "computer_screenshot",
                                            "document",
                                            NULL};

enum api_cost api_content_cost(const char *type)
{
    if (api_matches(LIST("*audio*", "*video*"), type))
        return COST_UNBOUNDED;
    return api_matches(plain_content, type) ? COST_BOUNDED : COST_ADDS_TEXT;
}

/* Names that turn on a search, a stored configuration or a panel of models. */
enum api_cost api_model_cost(const char *model)
{
    return api_matches(LIST("*:online*", "*@preset/*", "*-search-preview*", "*-search-api*",
                            "*deep-research*", "openrouter/fusion*"),
                       model)
               ? COST_UNBOUNDED
               : COST_BOUNDED;
}

/* The headers of providers and gateways, which can choose a model, fallbacks or retries. */
static const char *const steering_headers[] = {
    "anthropic-*",   "openai-*",       "x-openrouter-*",    "x-portkey-*",
    "helicone-*",    "cf-aig-*",       "x-litellm-*",       "x-amzn-bedrock-*",
    "x-vertex-ai-*", "x-http-method*", "x-method-override", NULL};

/* A beta that costs more also needs a field or a tool in the body. */
static const char *const plain_headers[] = {"anthropic-version",
                                            "anthropic-beta",
                                            "anthropic-client-*",
                                            "anthropic-dispatch-id",
                                            "anthropic-dangerous-direct-browser-access",
                                            "anthropic-telemetry*",
                                            "anthropic-usage-limit",
                                            "anthropic-mcp-*",
                                            "openai-beta",
                                            "openai-intent",
                                            "x-openrouter-title",
                                            "x-openrouter-categories",
                                            "x-openrouter-metadata",
                                            "helicone-auth",
                                            "helicone-property-*",
                                            "helicone-session-*",
                                            "helicone-user-id",
                                            "cf-aig-authorization",
                                            "cf-aig-metadata",
                                            NULL};

enum api_cost api_header_cost(const char *name)
{
    return api_matches(steering_headers, name) && !api_matches(plain_headers, name) ? COST_UNKNOWN
                                                                                    : COST_BOUNDED;
}

bool api_mode_is_ordinary(const char *word)
{
    return api_matches(LIST("", "auto", "default", "flex", "batch", "on_demand", "global",
                            "standard", "standard_only", "not_available"),
                       word);
}

bool api_mode_is_dearer(const char *word)
{
    return api_matches(LIST("fast", "ultrafast", "priority", "scale", "us", "eu"), word);
}
