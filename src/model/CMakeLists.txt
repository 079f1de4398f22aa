forevec_module(model PUBLIC forevec_base)

# Conversion and adapter merging pass over every weight, and GCC's -O2 leaves such loops scalar.
target_compile_options(forevec_model PRIVATE -ftree-vectorize)
