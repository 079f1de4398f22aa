forevec_module(embed
  PUBLIC forevec_base forevec_tokenizer forevec_model forevec_recipe forevec_runtime
  PRIVATE forevec_ffi forevec_math forevec_prompt)
