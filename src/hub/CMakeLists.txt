forevec_module(hub PUBLIC forevec_base PRIVATE forevec_ffi)
use_crate_headers(forevec_hub)
