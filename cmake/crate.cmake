# Builds the Rust crate of src/ffi/rust.
find_program(CARGO cargo REQUIRED)
file(REAL_PATH ${PROJECT_SOURCE_DIR}/.dev state)
set(FOREVEC_CARGO_DIR ${state}/cargo
    CACHE PATH "Where Cargo builds. Every CMake configuration can share it.")

set(crate ${PROJECT_SOURCE_DIR}/src/ffi/rust)
set(crate_archive ${FOREVEC_CARGO_DIR}/release/libforevec_bridge.a)
file(GLOB_RECURSE crate_sources CONFIGURE_DEPENDS ${crate}/src/*)
add_custom_command(
  OUTPUT ${crate_archive}
  COMMAND ${CARGO} build --release --locked --target-dir ${FOREVEC_CARGO_DIR}
  WORKING_DIRECTORY ${crate}
  DEPENDS ${crate_sources} ${crate}/build.rs ${crate}/Cargo.toml ${crate}/Cargo.lock
  COMMENT "Building the Rust libraries"
  USES_TERMINAL VERBATIM)
add_custom_target(crate DEPENDS ${crate_archive})

# For a module that includes the headers that Cargo generates.
function(use_crate_headers target)
  target_include_directories(${target} SYSTEM PRIVATE ${FOREVEC_CARGO_DIR}/cxxbridge)
  # Only these objects wait for Cargo. A dependency between targets, which other generators than
  # Ninja require, also delays every module that links this one.
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(
    ${sources} ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_0_cxx.cxx
    PROPERTIES OBJECT_DEPENDS ${crate_archive})
  if(NOT CMAKE_GENERATOR STREQUAL Ninja)
    add_dependencies(${target} crate)
  endif()
endfunction()
