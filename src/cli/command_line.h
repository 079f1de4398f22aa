#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/options.h"

namespace forevec::cli {

// Thrown by `parse` after printing the help.
struct HelpShown {};

// Parses one subcommand's arguments. Confines CLI11, which is slow to compile, to one source file.
class CommandLine : public OptionParser {
 public:
  CommandLine(std::string name, std::string description, std::vector<std::string> arguments)
      : name_(std::move(name)),
        description_(std::move(description)),
        arguments_(std::move(arguments)) {}

  void add_options(std::string_view section, std::initializer_list<Option> options) override;

  // Assigns the targets or throws InputError. `examples` is the help footer.
  void parse(const std::string& examples);

  // Call after `parse`. True if option `name` was passed, even with its default value.
  [[nodiscard]] bool has_option(const std::string& name) const {
    return passed_names_.contains(name);
  }

 private:
  void assign_values(const Option& option, const std::vector<std::string>& values);

  std::string name_;
  std::string description_;
  std::vector<std::string> arguments_;
  std::vector<std::pair<std::string, Option>> options_;  // With their sections.
  std::set<std::string> passed_names_;
};

}  // namespace forevec::cli
