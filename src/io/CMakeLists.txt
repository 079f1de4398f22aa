forevec_module(io PUBLIC forevec_base forevec_ffi)
