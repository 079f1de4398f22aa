find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

forevec_module(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE PkgConfig::xxhash)
