from hstr_ros.cli.bench_ros import time_overload  # noqa: F401
