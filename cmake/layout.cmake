# The build tree has the layout of an installed prefix, so bin/hutch finds its helpers and
# policies the same way in both: relative to itself.

include(${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)

function(hutch_program target folder)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  install(TARGETS ${target} RUNTIME DESTINATION ${folder})
  if(HUTCH_BUNDLE)
    hutch_bundle(${target} ${folder})
  endif()
endfunction()

function(hutch_data_file source folder)
  get_filename_component(name ${source} NAME)
  configure_file(${source} ${PROJECT_BINARY_DIR}/${folder}/${name} COPYONLY)
  install(FILES ${source} DESTINATION ${folder})
endfunction()
