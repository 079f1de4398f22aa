forevec_module(inspect
  PUBLIC forevec_base forevec_runtime forevec_embed
  PRIVATE forevec_ffi forevec_model forevec_cpu forevec_recipe forevec_web)
