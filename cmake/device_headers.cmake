# The CUDA backend is compiled by NVRTC when it is used, so the library carries its headers as text.
# Run as a script, this file writes that text out.
if(CMAKE_SCRIPT_MODE_FILE)
  set(text "#include \"cuda/program.h\"\nnamespace ranvier::cuda::detail {\n")
  string(APPEND text "constexpr Header kHeaders[] = {\n")
  foreach(header IN LISTS HEADERS)
    file(RELATIVE_PATH name ${ROOT} ${header})
    file(READ ${header} contents)
    string(APPEND text "{\"${name}\", R\"header(${contents})header\"},\n")
  endforeach()
  string(APPEND text "};\nstd::span<const Header> embedded_headers() { return kHeaders; }\n}\n")
  file(WRITE ${OUTPUT} "${text}")
  return()
endif()

file(GLOB device_headers CONFIGURE_DEPENDS include/ranvier/core/*.h include/ranvier/cuda/*.h
  include/ranvier/layout/cuda.h include/ranvier/layout/index_map.h include/ranvier/pararnn/*.h
  include/ranvier/fuse/cuda_*.h include/ranvier/fuse/elementwise.h include/ranvier/fuse/special.h)
set(embedded ${PROJECT_BINARY_DIR}/embedded_headers.cc)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/include "-DHEADERS=${device_headers}"
    -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${device_headers} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Embedding the device headers"
  VERBATIM)
target_sources(ranvier PRIVATE ${embedded})
