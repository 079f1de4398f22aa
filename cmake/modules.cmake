add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

# Most of the Rust libraries' code is never called.
add_link_options(LINKER:--gc-sections)

# Sources that are compiled together parse and instantiate their headers once, which halves the
# build time. Their file-local names must therefore be unique within a module.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each module's sources together")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON) # So that clones share ccache's results.

if(FOREVEC_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_custom_target(tests)
endif()

# Creates an include directory that has only the current module's directory of src/, as a link.
function(create_include_directory directory)
  string(REGEX MATCH "^.*/src/((backends/)?[^/]+)" module_directory ${CMAKE_CURRENT_SOURCE_DIR})
  set(module_path ${CMAKE_MATCH_1})
  cmake_path(GET module_path PARENT_PATH parent_path)
  file(MAKE_DIRECTORY ${directory}/${parent_path})
  file(CREATE_LINK ${module_directory} ${directory}/${module_path} SYMBOLIC)
endfunction()

# Creates the library forevec_<name> from the current directory, and its tests from tests/cpp/<name>.
# It sees only the headers of the libraries that it links, so a wrong dependency fails to compile.
function(forevec_module name)
  cmake_parse_arguments(PARSE_ARGV 1 uses "" "" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(forevec_${name} STATIC ${sources})
  create_include_directory(${PROJECT_BINARY_DIR}/modules/${name})
  target_include_directories(forevec_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                    ${PROJECT_BINARY_DIR}/modules/${name})
  target_link_libraries(forevec_${name} PUBLIC ${uses_PUBLIC} PRIVATE ${uses_PRIVATE})

  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cpp/${name}/*.cpp)
  if(FOREVEC_TESTS AND tests)
    add_executable(${name}_tests EXCLUDE_FROM_ALL ${tests})
    target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
    target_link_libraries(${name}_tests PRIVATE forevec_${name} ${uses_PRIVATE} GTest::gmock_main)
    target_compile_options(${name}_tests PRIVATE -O0) # Tests take longer to compile than to run.
    set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                   ${PROJECT_BINARY_DIR}/tests)
    add_test(NAME ${name} COMMAND ${name}_tests)
    add_dependencies(tests ${name}_tests)
  endif()
endfunction()
