set(Python_EXECUTABLE ${FOREVEC_PYTHON})
find_package(Python 3.14 COMPONENTS Interpreter Development.Module Development.SABIModule)
if(NOT Python_FOUND)
  message(FATAL_ERROR "forevec needs Python 3.14 or later with its headers, and ${FOREVEC_PYTHON} "
                      "is older or lacks them. On Debian and Ubuntu, install python3-dev; on "
                      "Fedora, python3-devel.")
endif()

# pip installs nanobind in a new directory for each build. A fixed path enables ccache hits.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE installed
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET installed PARENT_PATH installed)
file(COPY ${installed} DESTINATION . PATTERN __pycache__ EXCLUDE)
find_package(nanobind REQUIRED PATHS ${CMAKE_CURRENT_BINARY_DIR}/nanobind/cmake NO_DEFAULT_PATH)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
get_target_property(runtime _core LINK_LIBRARIES)
target_compile_options(${runtime} PRIVATE -w) # Third-party sources.
# Debian's pyconfig.h includes from a sibling directory, which conda's compiler does not search.
target_compile_options(${runtime} PUBLIC -idirafter${Python_INCLUDE_DIRS}/..)
target_link_libraries(_core
  PRIVATE forevec_base forevec_ffi forevec_torch forevec_recipe forevec_runtime forevec_embed
          forevec_rerank forevec_io forevec_search forevec_eval forevec_tune forevec_cluster
          forevec_classify forevec_dedupe forevec_train forevec_frontend forevec_cli)
set_source_files_properties(bindings/module.cpp PROPERTIES COMPILE_DEFINITIONS
                                                           FOREVEC_VERSION="${PROJECT_VERSION}")
if(NOT APPLE)
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()

# Symlinks to the Python files make build/python a complete package for the tests.
set(package ${CMAKE_CURRENT_BINARY_DIR}/forevec)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS forevec/*.py)
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/torch/libforevec-torch.so ${package}/libforevec-torch.so
     SYMBOLIC)

if(SKBUILD)
  # The sources that `forevec-build-torch` compiles.
  install(DIRECTORY ../include ../src DESTINATION forevec/sources COMPONENT wheel FILES_MATCHING
          REGEX "/(include/forevec|src/base|src/model)/[^/]*\\.h$"
          REGEX "/src/model/(batch_layout|required_outputs)\\.cpp$"
          REGEX "/src/backends/torch/(plugin/)?[^/]*$")

  install(TARGETS _core RUNTIME_DEPENDENCY_SET bundled_libraries LIBRARY DESTINATION forevec COMPONENT wheel)
  if(NOT APPLE)
    install(CODE "cmake_policy(VERSION ${CMAKE_VERSION})" COMPONENT wheel)
    # A process must have a single unwinder, so the system's libgcc_s is used.
    install(RUNTIME_DEPENDENCY_SET bundled_libraries DESTINATION forevec/lib COMPONENT wheel
            PRE_EXCLUDE_REGEXES ^libgcc_s ^libgomp POST_EXCLUDE_REGEXES ^/lib ^/usr/lib)
    # GNU's OpenMP runtime. LLVM's aborts if another copy of it or of Intel's is loaded.
    file(REAL_PATH ${OpenMP_gomp_LIBRARY} openmp)
    install(FILES ${openmp} DESTINATION forevec/lib RENAME libgomp.so.1 COMPONENT wheel)
    install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]]
                                          [[${CMAKE_CURRENT_SOURCE_DIR}/packaging/isolate.py]]
                                          \${CMAKE_INSTALL_PREFIX}/forevec
                                  COMMAND_ERROR_IS_FATAL ANY)" COMPONENT wheel)
  endif()
endif()
