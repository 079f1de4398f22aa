forevec_module(prompt PUBLIC forevec_base forevec_tokenizer PRIVATE forevec_ffi)

if(FOREVEC_TESTS)
  add_executable(text_driver EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/cpp/drivers/text_driver.cpp)
  target_link_libraries(text_driver PRIVATE forevec_hub forevec_prompt)
  target_compile_options(text_driver PRIVATE -O0)
  set_target_properties(text_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tests text_driver)
endif()
