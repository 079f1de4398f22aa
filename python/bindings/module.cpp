#include <exception>

#include "cli/program.h"
#include "convert.h"
#include "ffi/unicode.h"

namespace forevec::python {
namespace {

// The exception classes are defined in Python, so that they have docstrings and can be pickled.
void raise_python_error(const char* class_name, const auto&... arguments) {
  const nb::object type = nb::module_::import_("forevec.errors").attr(class_name);
  PyErr_SetObject(type.ptr(), type(arguments...).ptr());
}

// Escapes control characters, because tracebacks print the message verbatim.
nb::object format_error(const Error& error) {
  return to_python_string(escape_controls_in_lines(error.what()));
}

void translate_exception(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const TextError& error) {
    raise_python_error("TextError", error.index(), format_error(error));
  } catch (const InputError& error) {
    raise_python_error("InputError", format_error(error));
  } catch (const Error& error) {
    raise_python_error("Error", format_error(error));
  }
}

int run_program(const nb::list& encoded_arguments) {
  std::vector<std::string> arguments;
  for (const nb::handle argument : encoded_arguments) {
    arguments.emplace_back(nb::cast<nb::bytes>(argument).c_str());
  }
  return run_without_gil([&] { return cli::run_program(arguments); });
}

}  // namespace
}  // namespace forevec::python

NB_MODULE(_core, module) {
  using namespace forevec::python;
  nb::set_leak_warnings(false);  // Other libraries keep users' objects until the process ends.
  nb::register_exception_translator(translate_exception);
  module.attr("version") = FOREVEC_VERSION;
  module.def("run_program", run_program);
  bind_embedder(module);
  bind_answers(module);
  bind_classify(module);
  bind_cluster(module);
  bind_dedupe(module);
  bind_index(module);
  bind_jobs(module);
  bind_reranker(module);
}
