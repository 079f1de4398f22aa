forevec_module(tune
  PUBLIC forevec_base forevec_math forevec_recipe forevec_embed forevec_eval
  PRIVATE forevec_ffi forevec_runtime forevec_io)
