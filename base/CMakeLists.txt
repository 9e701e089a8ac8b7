add_library(base STATIC buffer.c error.c file.c loop.c memory.c process.c proctable.c program.c
  text.c thread.c tree.c units.c)

# Apart, so that init can use base without linking a JSON parser.
add_library(base_json STATIC json.c)
target_link_libraries(base_json PUBLIC base PkgConfig::CJSON)
