forevec_module(recipe
  PUBLIC forevec_base forevec_hub forevec_tokenizer forevec_model forevec_prompt)
