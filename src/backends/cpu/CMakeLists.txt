find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED)

forevec_module(cpu
  PUBLIC forevec_base forevec_model hwy::hwy
  PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Highway includes a kernel's source once for each instruction set. The other sources stay separate
# too: as one unit they measured up to 10% slower on passages, which is near the timing noise.
set_target_properties(forevec_cpu PROPERTIES UNITY_BUILD OFF)

# Results must be bit-exact regardless of which loop versions the compiler contracts to FMA.
target_compile_options(forevec_cpu PRIVATE -O3 -ffp-contract=off)

# With this pass, GCC allocates two registers for each integer accumulator, and spills them.
set_source_files_properties(attention_kernel.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>)

if(FOREVEC_TESTS)
  # An ISA limit above the CPU's capabilities has no effect.
  foreach(limit SSE41 AVX2 AVX2_VNNI AVX512_CORE AVX512_CORE_VNNI AVX512_CORE_BF16)
    add_test(NAME cpu_${limit} COMMAND cpu_tests --gtest_filter=Linear.*)
    set_tests_properties(cpu_${limit} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${limit})
  endforeach()
endif()
