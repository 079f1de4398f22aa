forevec_module(dedupe
  PUBLIC forevec_base forevec_tokenizer forevec_io
  PRIVATE forevec_ffi forevec_cpu forevec_math forevec_embed)
