#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/fail.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

// CLI11 parses "[[aa]]" and "{}" as lists, with no setting to prevent it. Appending NUL, which no
// argument can contain, keeps them verbatim.
void escape_argument(std::string& argument) {
  if (argument.ends_with(']') || argument.ends_with('}')) argument += '\0';
}

bool is_repeatable(const Option& option) {
  return std::holds_alternative<std::vector<std::string>*>(option.target);
}

}  // namespace

void CommandLine::add_options(std::string_view section, std::initializer_list<Option> options) {
  for (Option option : options) {
    if (std::holds_alternative<std::monostate>(option.target)) continue;
    if (const auto* choice = std::get_if<Choice>(&option.target)) {
      option.help = format_list(choice->names) + ". " + option.help;
    }
    options_.emplace_back(section, std::move(option));
  }
}

void CommandLine::parse(const std::string& examples) {
  CLI::App app(description_, name_);
  app.set_help_flag("-h,--help", "Show this help")->group("Options");
  app.footer(examples)->get_formatter()->enable_footer_formatting(false);
  for (const auto& entry : options_) {
    // Capturing a structured binding gives a false finding in clang-tidy 22.
    const std::string& section = entry.first;
    const Option& option = entry.second;
    if (option.placeholder.empty()) {
      app.add_flag_callback(
             option.names, [&] { assign_values(option, {""}); }, option.help)
          ->group(section);
      continue;
    }
    const CLI::callback_t callback = [&](const CLI::results_t& values) {
      assign_values(option, values);
      return true;
    };
    CLI::Option* cli_option = app.add_option(option.names, callback, option.help);
    cli_option->take_all()->option_text(std::string(option.placeholder))->group(section);
    if (is_repeatable(option) && cli_option->get_positional()) {
      cli_option->expected(1, -1)->allow_extra_args();
    }
  }

  std::vector<std::string> reversed_arguments(arguments_.rbegin(), arguments_.rend());
  std::ranges::for_each(reversed_arguments, escape_argument);
  try {
    app.parse(reversed_arguments);
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    std::string_view cause = error.what();
    if (cause.starts_with(name_ + ": ")) cause.remove_prefix(name_.size() + 2);
    fail("{}; see `{} --help`", cause, name_);
  }
}

void CommandLine::assign_values(const Option& option, const std::vector<std::string>& values) {
  const std::string name = option.get_long_name();
  if (values.size() > 1 && !is_repeatable(option)) fail("{} may be given only once", name);
  passed_names_.insert(name);
  for (const std::string& value : values) {
    parse_option_value(option, name, value.substr(0, value.find('\0')));
  }
}

}  // namespace forevec::cli
