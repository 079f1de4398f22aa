#pragma once

#include <functional>
#include <string_view>

#include "serve/access.h"
#include "serve/request_context.h"

namespace forevec::serve {

using LogCallback = std::function<void(std::string_view)>;

// Whether `request` passes `access_policy` and is for a POST route. Only those routes block.
bool needs_body(const HttpRequest& request, const AccessPolicy& access_policy);

// Dispatches the request and converts exceptions to the route's error format. Only internal errors
// are logged, because other messages may contain user text.
HttpResponse handle_request(const RequestContext& context, const AccessPolicy& access_policy,
                            const LogCallback& log_message);

}  // namespace forevec::serve
