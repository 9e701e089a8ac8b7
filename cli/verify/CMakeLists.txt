# Static, because it also runs inside sandboxes, where the host's libraries may be out of reach.
add_executable(hutch-verify main.c checks.c decoys.c)
target_link_libraries(hutch-verify PRIVATE base)
if(NOT HUTCH_SANITIZE)
  set_target_properties(hutch-verify PROPERTIES HUTCH_STATIC ON)
endif()
hutch_program(hutch-verify libexec/hutch)
