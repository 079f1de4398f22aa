#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "frontend/options.h"
#include "gil.h"

// Type conversions between Python and C++. The library validates the values.
namespace forevec::python {

namespace nb = nanobind;

// Each overload assigns `target` or raises a TypeError whose message starts with `name`.
// A string may also be a path, and a vector a single string.
void read_value(nb::handle value, const std::string& name, std::string& target);
void read_value(nb::handle value, const std::string& name, std::filesystem::path& target);
void read_value(nb::handle value, const std::string& name, bool& target);
void read_value(nb::handle value, const std::string& name, int& target);
void read_value(nb::handle value, const std::string& name, std::size_t& target);
void read_value(nb::handle value, const std::string& name, double& target);
void read_value(nb::handle value, const std::string& name, std::vector<std::string>& target);

template <class Enum>
  requires std::is_enum_v<Enum>
void read_value(nb::handle value, const std::string& name, Enum& target) {
  std::string enum_name;
  read_value(value, name, enum_name);
  target = parse_enum<Enum>(name, enum_name);
}

template <class T>
void read_value(nb::handle value, const std::string& name, std::optional<T>& target) {
  read_value(value, name, target.emplace());
}

template <class T>
void read_value(nb::handle value, const std::string& name, std::map<std::string, T>& target) {
  for (const nb::handle item : value.attr("items")()) {
    std::string key;
    read_value(item[0], "a key of " + name, key);
    read_value(item[1], name + "[" + key + "]", target[key]);
  }
}

// Converts None and NaN to empty texts, like empty table cells.
std::vector<std::string> read_texts(const nb::list& texts);

// Consumes the keyword arguments of a call. None selects the default.
class KeywordArguments : public OptionParser {
 public:
  explicit KeywordArguments(nb::dict values) : values_(std::move(values)) {}

  // Consumes the keyword of each option immediately.
  void add_options(std::string_view section, std::initializer_list<Option> options) override;

  template <class T>
  void pop_into(const char* name, T& target) {
    if (const nb::object value = pop(name); !value.is_none()) read_value(value, name, target);
  }
  nb::object pop(const char* name);

  [[nodiscard]] bool is_mapping(const char* name) const;

  Options pop_options();
  // Consumes `show_progress_bar`.
  Progress pop_progress(bool show_by_default);

  // Raises a TypeError if any argument remains.
  void check_all_consumed() const;

 private:
  nb::dict values_;
};

// Returns a NumPy array that owns `values`.
nb::object to_array(std::vector<float> values, const std::vector<std::size_t>& shape);

// Replaces invalid UTF-8, which messages and file names may contain.
nb::object to_python_string(std::string_view bytes);

// Each registers one part of the module.
void bind_answers(nb::module_& module);
void bind_classify(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_dedupe(nb::module_& module);
void bind_embedder(nb::module_& module);
void bind_index(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_reranker(nb::module_& module);

}  // namespace forevec::python
