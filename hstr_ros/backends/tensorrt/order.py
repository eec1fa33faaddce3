"""The former name of `BuildJob`."""

from hstr_ros.backends.tensorrt.build_job import BuildJob

Order = BuildJob
