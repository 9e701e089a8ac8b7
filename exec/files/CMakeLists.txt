# Only base and libc: the statically linked init holds this.
add_library(exec_files STATIC
  draft.c edit.c list.c pack.c paths.c pattern.c read.c remove.c search.c stream.c unpack.c walk.c
  worker.c write.c)
target_link_libraries(exec_files PUBLIC base)
