forevec_module(eval
  PUBLIC forevec_base forevec_ffi forevec_math forevec_embed forevec_datasets
  PRIVATE forevec_cpu)
