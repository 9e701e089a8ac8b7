# With HUTCH_BUNDLE, an install carries the shared libraries that its programs need, all but the C
# library's own. A wheel is made so, since pip installs no system package.
option(HUTCH_BUNDLE "Install copies of the shared libraries beside the programs" OFF)
if(NOT HUTCH_BUNDLE)
  return()
endif()

# DT_RPATH, unlike DT_RUNPATH, also serves what those libraries need.
add_link_options(LINKER:--disable-new-dtags)

function(hutch_bundle target folder)
  file(RELATIVE_PATH way /${folder} /libexec/hutch/lib)
  get_target_property(is_static ${target} HUTCH_STATIC)
  if(NOT is_static)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${way})
    set_property(GLOBAL APPEND PROPERTY HUTCH_BUNDLED $<TARGET_FILE:${target}>)
  endif()
endfunction()

function(hutch_install_libraries)
  get_property(programs GLOBAL PROPERTY HUTCH_BUNDLED)
  install(CODE "set(programs \"${programs}\")")
  # A wheel holds no links, so each library is copied under the name that the loader asks for.
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
         PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt|util)\\.so")
    foreach(library ${libraries})
      get_filename_component(name ${library} NAME)
      file(REAL_PATH ${library} real)
      file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/libexec/hutch/lib RENAME ${name})
    endforeach()
  ]])
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL hutch_install_libraries)
