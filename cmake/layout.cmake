# The layout plans. Only the CPU's loops need to be fast; the rest is built for size, which also
# builds fastest.
file(GLOB layout_sources CONFIGURE_DEPENDS src/layout/*.cc)
target_sources(ranvier PRIVATE ${layout_sources})
list(FILTER layout_sources EXCLUDE REGEX "/cpu\\.cc$")
if(NOT RANVIER_SANITIZE)
  set_source_files_properties(${layout_sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()
