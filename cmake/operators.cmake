# Lists the files of compiler/ops/ for compiler/lower/table.c. Each holds a table named after the file.
file(GLOB operator_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/compiler/ops/*.c)
set(operator_list "")
foreach(path IN LISTS operator_files)
  get_filename_component(stem ${path} NAME_WE)
  string(APPEND operator_list "BF_OPERATOR_FILE(${stem})\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/operator_files.inc CONTENT "${operator_list}")
