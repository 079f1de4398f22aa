forevec_module(rerank
  PUBLIC forevec_base forevec_embed
  PRIVATE forevec_ffi forevec_tokenizer forevec_prompt forevec_recipe forevec_runtime)
