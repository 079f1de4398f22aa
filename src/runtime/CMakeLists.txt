forevec_module(runtime
  PUBLIC forevec_base forevec_tokenizer forevec_model forevec_torch forevec_recipe
  PRIVATE forevec_cpu)

# -O2 does not vectorize the postprocessing loops, which limit the host's rate on short texts.
target_compile_options(forevec_runtime PRIVATE $<$<CONFIG:Release>:-O3>)
