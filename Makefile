# Each target does its own set-up, in .venv.
PYTHON ?= python3
SHELL := bash
BIN := .venv/bin

# The ROS wheels must not meet a ROS installation that the calling shell has sourced.
unexport AMENT_PREFIX_PATH CMAKE_PREFIX_PATH COLCON_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH
unexport RMW_IMPLEMENTATION ROS_DISTRO _ROS_WHEELS_BOOTSTRAP_COMPLETE
WHEELS := . $(BIN)/activate && export AMENT_PREFIX_PATH="$$VIRTUAL_ENV"
ROS := $(WHEELS) && . install/setup.bash
BENCH := $(ROS) && PYTHONPATH="$$PYTHONPATH:$$PWD/test/standins" \
  FASTRTPS_DEFAULT_PROFILES_FILE="$$PWD/test/fastdds_loopback.xml" \
  ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_DOMAIN_ID="$${ROS_DOMAIN_ID:-87}" python

.PHONY: demo test quick build lint bench-ros bench-nodes soak two-computers

demo: .venv/tools-installed
	$(BIN)/hstr demo $(if $(VIDEO),"$(VIDEO)") $(ARGS)

test: build
	$(ROS) && pytest --require-ros $(ARGS)

quick: .venv/dev-installed
	$(BIN)/pytest -m "not slow" $(ARGS)

build: .venv/dev-installed
	@command -v c++ > /dev/null || { echo "The messages need a C++ compiler: install g++" >&2; exit 1; }
	$(WHEELS) && colcon build --base-paths . test/standins/ros-* \
	  > .venv/colcon.log 2>&1 || { cat .venv/colcon.log; exit 1; }

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-ros: build
	$(BENCH) benchmarks/ros_latency.py $(if $(VIDEO),"$(VIDEO)") $(ARGS)

bench-nodes: build
	$(BENCH) benchmarks/nodes.py $(if $(VIDEO),"$(VIDEO)") $(ARGS)

soak: build
	$(BENCH) benchmarks/soak.py $(if $(VIDEO),"$(VIDEO)") $(ARGS)

two-computers: build
	$(BENCH) benchmarks/two_computers.py $(if $(VIDEO),"$(VIDEO)") $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install "pip>=23"
	touch .venv/COLCON_IGNORE

.venv/tools-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/dev-installed: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install -r requirements-dev.txt -e .
	touch $@ .venv/tools-installed
