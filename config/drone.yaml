# The defaults, for every node in any namespace. Copy this file and pass it as params_file:=FILE.
# docs/ros.md lists the other parameters.
/**:
  ros__parameters:
    references: [reference]  # the namespace of each sharp camera
    image_transport: raw     # or compressed

    model: lite
    weights: ""              # empty for the shipped weights
    backend: auto            # the fastest that works here
    rig: ""                  # a file from `hstr adapt`, so that fusion starts on the first frame
    effort: auto             # the most that keeps the camera's rate; or 0 (quickest) to 1 (best)
    scale: auto              # the most that the reference resolves and that is in time; or 2 to 4
    max_output: [0, 0]       # the output's greatest width and height; all 0 for no bound
    roi: [0, 0, 0, 0]        # x, y, width and height in low pixels; all 0 for the whole frame
    max_delay: 0.0           # seconds to wait for a later reference: sharper, but late

    detector: ""             # an ONNX file; empty to find moving objects, with no model
    min_score: 0.3           # of the ONNX detector's boxes
    min_contrast: 16.0       # grey levels by which a moving object differs from the ground
    max_unseen: 1.5          # seconds for which a hidden object keeps its id
