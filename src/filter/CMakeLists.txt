forevec_module(filter PUBLIC forevec_base PRIVATE forevec_ffi)
