# Writes the license notices of everything that the program bundles to `output`, from the metadata of
# the conda, Cargo and npm packages. Run with `cmake -P`; see notices.cmake for the variables.
set(license_names LICEN[SC]E* licen[sc]e* COPYING* COPYRIGHT* NOTICE* UNLICENSE*)

# Appends one package. A text that an earlier package has too is replaced by a reference to that one.
function(append_notice package license)
  file(APPEND ${output}.partial "\n${separator}\n${package}\nLicense: ${license}\n${separator}\n")
  foreach(path IN LISTS ARGN)
    file(SHA1 ${path} digest)
    cmake_path(GET path FILENAME name)
    get_property(first_package GLOBAL PROPERTY text_${digest})
    if(first_package)
      file(APPEND ${output}.partial "\n${name}: the same text as for ${first_package}\n")
    else()
      set_property(GLOBAL PROPERTY text_${digest} "${package}")
      file(READ ${path} text)
      file(APPEND ${output}.partial "\n${name}:\n\n${text}\n")
    endif()
  endforeach()
endfunction()

function(append_directory_notice package license directory)
  list(TRANSFORM license_names PREPEND ${directory}/ OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE paths ${patterns})
  append_notice("${package}" "${license}" ${paths})
endfunction()

function(append_conda_notice name)
  file(GLOB record ${conda_prefix}/conda-meta/${name}-[0-9]*.json)
  if(NOT record)
    message(FATAL_ERROR "the package ${name} is not in ${conda_prefix}")
  endif()
  file(READ ${record} metadata)
  foreach(key version license extracted_package_dir)
    string(JSON ${key} GET "${metadata}" ${key})
  endforeach()
  file(GLOB_RECURSE paths ${extracted_package_dir}/info/licenses/*
                          ${extracted_package_dir}/share/licenses/*)
  if(license MATCHES ^GPL-3) # GCC's packages have only the runtime exception to it.
    list(APPEND paths ${rust_licenses}/GPL-3.0-or-later.txt)
  endif()
  append_notice("${name} ${version} (conda-forge)" "${license}" ${paths})
endfunction()

function(append_crate_notices)
  execute_process(
    COMMAND ${cargo} tree --locked --prefix none --edges normal,no-proc-macro --format "{p}|{l}|"
    WORKING_DIRECTORY ${crate} OUTPUT_VARIABLE tree COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "\n[^ |]+ v[^ |]+\\|[^|]*" crates "${tree}") # Not the first: our own.
  list(REMOVE_DUPLICATES crates)
  list(SORT crates)
  set(cargo_home $ENV{HOME}/.cargo)
  if(DEFINED ENV{CARGO_HOME})
    set(cargo_home $ENV{CARGO_HOME})
  endif()
  foreach(entry IN LISTS crates)
    string(REGEX MATCH "\n(.+) v(.+)\\|(.*)" _ "${entry}")
    file(GLOB directories ${cargo_home}/registry/src/*/${CMAKE_MATCH_1}-${CMAKE_MATCH_2})
    list(GET directories 0 directory)
    append_directory_notice("${CMAKE_MATCH_1} ${CMAKE_MATCH_2} (Rust crate)" "${CMAKE_MATCH_3}"
                            ${directory})
  endforeach()
endfunction()

function(append_npm_notices)
  file(GLOB manifests ${node_modules}/*/package.json)
  foreach(manifest IN LISTS manifests)
    file(READ ${manifest} metadata)
    foreach(key name version license)
      string(JSON ${key} GET "${metadata}" ${key})
    endforeach()
    append_directory_notice("${name} ${version} (npm)" "${license}" ${node_modules}/${name})
  endforeach()
endfunction()

string(REPEAT = 100 separator)
file(WRITE ${output}.partial "forevec includes the following third-party software.\n")
execute_process(COMMAND ${rustc} --print sysroot WORKING_DIRECTORY ${crate} OUTPUT_VARIABLE sysroot
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(rust_licenses ${sysroot}/share/doc/rust/licenses)

foreach(name IN LISTS conda_packages)
  append_conda_notice(${name})
endforeach()
append_notice("The Rust standard library" "MIT OR Apache-2.0" ${rust_licenses}/MIT.txt
              ${rust_licenses}/Apache-2.0.txt)
append_crate_notices()
append_npm_notices()
if(nanobind_metadata)
  append_directory_notice("nanobind (Python package only)" BSD-3-Clause ${nanobind_metadata})
endif()
file(RENAME ${output}.partial ${output})
