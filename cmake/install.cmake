# Installs the executable, the public headers and one shared library, with copies of the conda
# libraries that they load, so that the installation is independent of the clone.
include(CMakePackageConfigHelpers)

set(public_modules embed rerank search cluster classify dedupe)
list(TRANSFORM public_modules PREPEND forevec_)
list(TRANSFORM public_modules REPLACE .+ "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE public_objects)
add_library(forevec_shared SHARED ${public_objects})
target_link_libraries(forevec_shared PRIVATE ${public_modules})
target_include_directories(forevec_shared INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(forevec_shared INTERFACE cxx_std_20)
set_target_properties(forevec_shared PROPERTIES
  OUTPUT_NAME forevec
  EXPORT_NAME forevec
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
  # The Rust libraries bundle zstd and cryptography symbols, which must not interpose a program's.
  target_link_options(forevec_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  # A program built by an older compiler would load the system's C++ library, too old for oneDNN.
  target_link_libraries(forevec_shared
                        INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/forevec/libstdc++.so.6>)
endif()

# To rewrite an RPATH on installation, CMake pads it with empty entries, which the loader resolves
# to the working directory. Installed targets are therefore linked with their final RPATH.
add_executable(forevec_installed src/main.cpp)
target_link_libraries(forevec_installed PRIVATE forevec_cli)
set_target_properties(forevec_installed PROPERTIES
  OUTPUT_NAME forevec
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/installed
  INSTALL_RPATH ${origin}/../lib/forevec)
set_target_properties(forevec_shared PROPERTIES INSTALL_RPATH ${origin}/forevec)
set_target_properties(forevec_installed forevec_shared PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS forevec_installed RUNTIME_DEPENDENCY_SET loaded)
install(TARGETS forevec_shared EXPORT package RUNTIME_DEPENDENCY_SET loaded DESTINATION lib)
install(RUNTIME_DEPENDENCY_SET loaded DESTINATION lib/forevec
        POST_EXCLUDE_REGEXES ^/lib ^/usr/lib ^/System/)
install(DIRECTORY include/forevec DESTINATION include)
install(FILES deploy/forevec.service DESTINATION share/forevec)

install(EXPORT package NAMESPACE forevec:: FILE forevec-config.cmake DESTINATION lib/cmake/forevec)
write_basic_package_version_file(forevec-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/forevec-config-version.cmake DESTINATION lib/cmake/forevec)
