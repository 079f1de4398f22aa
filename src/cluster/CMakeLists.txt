forevec_module(cluster
  PUBLIC forevec_base forevec_math forevec_embed forevec_io
  PRIVATE forevec_ffi forevec_filter forevec_recipe forevec_web)
