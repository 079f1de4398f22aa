#pragma once

#include <string>
#include <vector>

namespace forevec::cli {

// Runs the `forevec` command and returns its exit status. Installs process-wide signal handlers.
int run_program(const std::vector<std::string>& arguments);

}  // namespace forevec::cli
