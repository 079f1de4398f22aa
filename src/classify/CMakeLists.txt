find_package(Eigen3 REQUIRED NO_MODULE)

forevec_module(classify
  PUBLIC forevec_base forevec_io
  PRIVATE forevec_ffi forevec_embed forevec_recipe Eigen3::Eigen)
