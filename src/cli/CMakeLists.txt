find_package(CLI11 REQUIRED)

# A library, because the Python package also contains the CLI.
forevec_module(cli
  PRIVATE forevec_base forevec_ffi forevec_recipe forevec_runtime forevec_embed forevec_rerank
          forevec_io forevec_search forevec_eval forevec_tune forevec_cluster forevec_classify
          forevec_dedupe forevec_inspect forevec_train forevec_serve forevec_frontend CLI11::CLI11)
set_source_files_properties(program.cpp PROPERTIES COMPILE_DEFINITIONS
                                                   FOREVEC_VERSION="${PROJECT_VERSION}")
# Optimising CLI11 would triple this file's compile time, to save a fraction of a millisecond.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")

add_executable(forevec ../main.cpp)
target_link_libraries(forevec PRIVATE forevec_cli)
set_target_properties(forevec PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
