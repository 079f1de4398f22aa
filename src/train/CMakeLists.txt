forevec_module(train
  PUBLIC forevec_base forevec_ffi forevec_model forevec_torch forevec_math forevec_recipe
         forevec_embed
  PRIVATE forevec_prompt forevec_runtime forevec_io forevec_datasets)
