# Defines FOREVEC_BOUNDARY in a source file: a digest of the headers shared by the host library and
# the plugin. They are built separately, and the plugin loads only if the digests match.
function(forevec_define_boundary source)
  set(digests)
  foreach(header ../../../include/forevec/types.h ../../base/matrix.h ../../model/batch.h
                 ../../model/engine.h ../../model/layer.h ../../model/model_config.h ../../model/typed_matrix.h
                 ../../model/weights.h
                 plugin.h trainer.h)
    cmake_path(ABSOLUTE_PATH header BASE_DIRECTORY ${CMAKE_CURRENT_FUNCTION_LIST_DIR} NORMALIZE)
    file(MD5 ${header} digest)
    string(APPEND digests ${digest})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  endforeach()
  string(MD5 digest ${digests})
  set_property(SOURCE ${source} PROPERTY COMPILE_DEFINITIONS FOREVEC_BOUNDARY="${digest}")
endfunction()
