# What the command line and the Python extension share.
forevec_module(frontend
  PUBLIC forevec_base forevec_ffi forevec_recipe forevec_io forevec_eval forevec_tune
         forevec_cluster forevec_train
  PRIVATE forevec_rerank forevec_search)
