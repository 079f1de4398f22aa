find_package(PkgConfig REQUIRED)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET GLOBAL sqlite3>=3.42)

forevec_module(search
  PUBLIC forevec_base forevec_ffi forevec_tokenizer forevec_filter forevec_recipe forevec_embed
  PRIVATE forevec_cpu forevec_runtime forevec_rerank forevec_io PkgConfig::sqlite PkgConfig::xxhash)

if(FOREVEC_TESTS)
  target_compile_definitions(search_tests PRIVATE
                             FIXTURE_DIRECTORY="${PROJECT_SOURCE_DIR}/tests/cpp/search")
endif()

# Highway includes this source once for each instruction set.
set_source_files_properties(scan.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# With this pass, GCC allocates two registers for each integer accumulator, and spills them.
set_source_files_properties(scan.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>)
