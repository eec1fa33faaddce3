# The defaults, for every node in any namespace. Copy this file and pass it as params_file:=FILE.
# docs/ros.md lists the other parameters.
/**:
  ros__parameters:
    references: [reference]  # the namespace of each sharp camera
    image_transport: raw     # or compressed

    model: lite
    weights: ""              # empty for the shipped weights
    backend: auto            # the fastest that works here
    scale: 4                 # the output is this many times the low camera's size
    max_delay: 0.0           # seconds to wait for a later reference: sharper, but late
