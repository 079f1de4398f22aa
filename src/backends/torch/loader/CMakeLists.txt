forevec_module(torch PUBLIC forevec_base forevec_model forevec_cpu PRIVATE ${CMAKE_DL_LIBS})

include(../boundary.cmake)
forevec_define_boundary(library.cpp)
