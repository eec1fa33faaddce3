from hstr_ros.cli.bench_ros import time_messages  # noqa: F401
