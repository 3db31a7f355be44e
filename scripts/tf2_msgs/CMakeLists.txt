# COLCON_IGNORE keeps this out of workspaces, where it would shadow the real tf2_msgs.
cmake_minimum_required(VERSION 3.21)
project(tf2_msgs)

find_package(ament_cmake REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)

# The wheels point at Python headers on the machine that built them.
get_directory_property(generated IMPORTED_TARGETS)
list(FILTER generated INCLUDE REGEX "__rosidl_generator_py$")
set_target_properties(${generated} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")

rosidl_generate_interfaces(tf2_msgs msg/TFMessage.msg DEPENDENCIES geometry_msgs)
ament_package()
