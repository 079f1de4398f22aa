# The target `tidy` runs clang-tidy on each translation unit that has not passed as it is now.

# These targets only add the sources of separate projects to the compile commands.
file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS src/backends/torch/plugin/*.cpp)
add_library(tidy_plugin OBJECT EXCLUDE_FROM_ALL ${plugin_sources})
target_include_directories(tidy_plugin PRIVATE include src)
target_compile_options(tidy_plugin PRIVATE
                       -idirafter../.dev/test-env/lib/python3.14/site-packages/torch/include)
target_compile_definitions(tidy_plugin PRIVATE FOREVEC_BOUNDARY="0")
# ATen's headers take most of the time, so the plugin is checked as one unit.
set_target_properties(tidy_plugin PROPERTIES CXX_STANDARD 20 UNITY_BUILD ON)

file(GLOB example_sources CONFIGURE_DEPENDS examples/cpp/*.cpp)
add_library(tidy_examples OBJECT EXCLUDE_FROM_ALL ${example_sources})
target_include_directories(tidy_examples PRIVATE include)

# The compile commands omit the directories that the compiler searches by itself.
list(TRANSFORM CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES PREPEND --extra-arg=-idirafter
     OUTPUT_VARIABLE implicit_include_options)
add_custom_target(tidy COMMAND python3 ${CMAKE_CURRENT_LIST_DIR}/tidy.py ${implicit_include_options}
                  USES_TERMINAL VERBATIM)
add_dependencies(tidy crate) # It generates headers.
