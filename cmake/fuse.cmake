# The loop compiler. Only the code that runs the steps needs to be fast; the rest is built for
# size, which also builds fastest.
file(GLOB_RECURSE fuse_sources CONFIGURE_DEPENDS src/fuse/*.cc)
target_sources(ranvier PRIVATE ${fuse_sources})
list(FILTER fuse_sources EXCLUDE REGEX "/cpu/(loop|tally|team)\\.cc$")
if(NOT RANVIER_SANITIZE)
  set_source_files_properties(${fuse_sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()
