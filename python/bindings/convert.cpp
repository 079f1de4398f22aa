#include "convert.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>

#include <cmath>

namespace forevec::python {
namespace {

[[noreturn]] void raise_type_error(nb::handle value, const std::string& name,
                                   const char* expected) {
  PyErr_Format(PyExc_TypeError, "%s must be %s, not %.80R", name.c_str(), expected, value.ptr());
  throw nb::python_error();
}

bool is_path(nb::handle value) { return nb::hasattr(value, "__fspath__"); }

bool is_collection(nb::handle value) {
  return !nb::isinstance<nb::str>(value) && nb::isinstance<nb::iterable>(value);
}

// Encodes a lone surrogate as invalid UTF-8, so that the library rejects it with context.
std::string encode_utf8(nb::handle text) {
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

// Formats `value` as a command-line option value, e.g. [1, 2] as "1,2".
std::string to_option_string(nb::handle value, const std::string& name) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value) ? "on" : "off";
  if (!is_collection(value)) return encode_utf8(nb::str(value));
  std::vector<std::string> items;
  for (const nb::handle item : value) {
    if (is_collection(item)) raise_type_error(value, name, "a flat list");
    items.push_back(to_option_string(item, name));
  }
  return fmt::to_string(fmt::join(items, ","));
}

std::string get_keyword(const Option& option) {
  if (!option.traits.keyword.empty()) return std::string(option.traits.keyword);
  std::string keyword = option.get_long_name();
  keyword.erase(0, keyword.find_first_not_of('-'));
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

void read_option(nb::handle value, const std::string& keyword, const Option& option) {
  std::visit(
      [&]<class Target>(const Target& target) {
        if constexpr (requires { read_value(value, keyword, *target); }) {
          // The library validates the ranges of these values.
          if (option.traits.may_be_empty && !option.traits.accepts_any_type) {
            return read_value(value, keyword, *target);
          }
        }
        std::string text;
        if (option.traits.accepts_any_type) {
          text = to_option_string(value, keyword);
        } else {
          read_value(value, keyword, text);
        }
        parse_option_value(option, keyword, text);
      },
      option.target);
}

}  // namespace

void read_value(nb::handle value, const std::string& name, std::string& target) {
  if (is_path(value)) {
    target = nb::cast<std::filesystem::path>(value).string();
  } else if (nb::isinstance<nb::str>(value)) {
    target = encode_utf8(value);
  } else {
    raise_type_error(value, name, "a string");
  }
}

void read_value(nb::handle value, const std::string& name, std::filesystem::path& target) {
  if (!nb::try_cast(value, target)) raise_type_error(value, name, "a path");
}

void read_value(nb::handle value, const std::string& name, bool& target) {
  if (!nb::try_cast(value, target)) raise_type_error(value, name, "True or False");
}

void read_value(nb::handle value, const std::string& name, int& target) {
  if (!nb::hasattr(value, "__index__") || !nb::try_cast(value, target)) {
    raise_type_error(value, name, "an integer of at most 32 bits");
  }
}

void read_value(nb::handle value, const std::string& name, std::size_t& target) {
  int signed_value = 0;
  read_value(value, name, signed_value);
  target = std::max(0, signed_value);
}

void read_value(nb::handle value, const std::string& name, double& target) {
  if (!nb::try_cast(value, target)) raise_type_error(value, name, "a number");
}

void read_value(nb::handle value, const std::string& name, std::vector<std::string>& target) {
  if (!is_collection(value)) return read_value(value, name, target.emplace_back());
  for (const nb::handle item : value) read_value(item, name, target.emplace_back());
}

std::vector<std::string> read_texts(const nb::list& texts) {
  std::vector<std::string> result;
  result.reserve(texts.size());
  for (const nb::handle text : texts) {
    if (nb::isinstance<nb::str>(text)) {
      result.push_back(encode_utf8(text));
    } else if (text.is_none() ||
               (nb::isinstance<nb::float_>(text) && std::isnan(nb::cast<double>(text)))) {
      result.emplace_back();
    } else {
      raise_type_error(text, "text " + std::to_string(result.size()), "a string");
    }
  }
  return result;
}

nb::object KeywordArguments::pop(const char* name) { return values_.attr("pop")(name, nb::none()); }

bool KeywordArguments::is_mapping(const char* name) const {
  return nb::hasattr(values_.attr("get")(name), "items");
}

void KeywordArguments::add_options(std::string_view, std::initializer_list<Option> options) {
  for (const Option& option : options) {
    if (std::holds_alternative<std::monostate>(option.target)) continue;
    const std::string keyword = get_keyword(option);
    if (const nb::object value = pop(keyword.c_str()); !value.is_none()) {
      read_option(value, keyword, option);
    }
  }
}

Options KeywordArguments::pop_options() {
  Options options{.progress = pop_progress(true)};
  add_model_option(*this, &options.model);
  add_embedder_options(*this, options);
  return options;
}

Progress KeywordArguments::pop_progress(bool show_by_default) {
  bool show_bar = show_by_default;
  pop_into("show_progress_bar", show_bar);
  return make_interruptible_progress(show_bar);
}

void KeywordArguments::check_all_consumed() const {
  if (values_.empty()) return;
  PyErr_Format(PyExc_TypeError, "unexpected keyword argument %R", values_.keys()[0].ptr());
  throw nb::python_error();
}

nb::object to_array(std::vector<float> values, const std::vector<std::size_t>& shape) {
  auto* owned_values = new std::vector<float>(std::move(values));
  const nb::capsule owner(owned_values, [](void* pointer) noexcept {
    delete static_cast<std::vector<float>*>(pointer);
  });
  return nb::ndarray<nb::numpy, float>(owned_values->data(), shape.size(), shape.data(), owner)
      .cast();
}

nb::object to_python_string(std::string_view bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

}  // namespace forevec::python
