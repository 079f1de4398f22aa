find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
find_path(BOOST_DIRECTORY boost/beast.hpp REQUIRED)

forevec_module(serve
  PUBLIC forevec_base forevec_tokenizer forevec_runtime forevec_embed
  PRIVATE forevec_ffi forevec_model forevec_prompt forevec_recipe forevec_rerank forevec_web
          forevec_search forevec_classify PkgConfig::prometheus Threads::Threads)
target_include_directories(forevec_serve SYSTEM PRIVATE ${BOOST_DIRECTORY})
# The only source that includes Boost, which is slow to compile.
set_source_files_properties(listener.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(forevec_serve PRIVATE FOREVEC_VERSION="${PROJECT_VERSION}")

# The queue tests under ThreadSanitizer, which cannot be combined with other sanitizers.
if(FOREVEC_TESTS AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_executable(queue_tsan_tests EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/cpp/serve/queue_test.cpp
                 queue.cpp ../runtime/batch_builder.cpp)
  target_include_directories(queue_tsan_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(queue_tsan_tests PRIVATE -fsanitize=thread -O0 -g1)
  target_link_options(queue_tsan_tests PRIVATE -fsanitize=thread)
  target_link_libraries(queue_tsan_tests PRIVATE forevec_base GTest::gtest_main)
  set_target_properties(queue_tsan_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                    ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME queue_tsan COMMAND queue_tsan_tests)
  add_dependencies(tests queue_tsan_tests)
endif()
