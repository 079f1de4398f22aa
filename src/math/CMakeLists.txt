find_package(Eigen3 REQUIRED NO_MODULE)

forevec_module(math PUBLIC forevec_base Eigen3::Eigen)
