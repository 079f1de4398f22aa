# The target `notices` writes THIRD-PARTY-NOTICES.txt, which every installation carries.

# The libraries that are compiled in or shipped. test_install.py checks the shipped ones.
set(bundled_packages cli11 eigen fmt icu libboost-headers libgcc libgomp libhwy libsqlite libstdcxx
                     libzlib llvm-openmp nlohmann_json onednn prometheus-cpp xxhash)
find_program(RUSTC rustc REQUIRED)
set(notices ${PROJECT_BINARY_DIR}/THIRD-PARTY-NOTICES.txt)
if(FOREVEC_PYTHON)
  execute_process(
    COMMAND ${FOREVEC_PYTHON} -c "import nanobind; print(*nanobind.__path__, end='')"
    OUTPUT_VARIABLE nanobind_package COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB nanobind_metadata ${nanobind_package}-*.dist-info)
endif()

add_custom_command(
  OUTPUT ${notices}
  COMMAND ${CMAKE_COMMAND} -Doutput=${notices} -Dconda_prefix=${CMAKE_PREFIX_PATH}
          "-Dconda_packages=${bundled_packages}" -Dcargo=${CARGO} -Drustc=${RUSTC} -Dcrate=${crate}
          -Dnode_modules=${PROJECT_BINARY_DIR}/src/web/node_modules
          -Dnanobind_metadata=${nanobind_metadata} -P ${CMAKE_CURRENT_LIST_DIR}/write_notices.cmake
  DEPENDS ${crate}/Cargo.lock ${PROJECT_SOURCE_DIR}/web/package-lock.json
          ${CMAKE_CURRENT_LIST_DIR}/write_notices.cmake
  COMMENT "Collecting the licenses of the bundled libraries"
  VERBATIM)
add_custom_target(notices ALL DEPENDS ${notices})
add_dependencies(notices crate forevec_web) # They download the packages.

install(FILES LICENSE ${notices} DESTINATION share/doc/forevec)
if(SKBUILD)
  install(FILES ${notices} DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel)
endif()
