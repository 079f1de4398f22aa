forevec_module(datasets
  PUBLIC forevec_base forevec_ffi forevec_math forevec_search
  PRIVATE forevec_io)
