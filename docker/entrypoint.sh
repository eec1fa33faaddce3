#!/bin/bash
# The workspace's set-up sources the ROS installation that it was built on.
. /opt/hstr/install/setup.bash
export PATH="$PATH:/opt/hstr/install/hstr_ros/lib/hstr_ros"  # for the hstr command
exec "$@"
