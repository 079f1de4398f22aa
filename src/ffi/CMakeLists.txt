find_package(Threads REQUIRED)

forevec_module(ffi PUBLIC forevec_base PRIVATE ${crate_archive} Threads::Threads ${CMAKE_DL_LIBS})
use_crate_headers(forevec_ffi)
