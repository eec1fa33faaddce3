# The published HSTR-Net, as FP16 TensorRT engines built through torch2trt. See docs/jetson.md.
# Convert the authors' checkpoint and build the engines once, on the computer that flies:
#   hstr export --model hstrnet --weights CHECKPOINT_FOLDER --size 672x380 --engine --out /data/hstrnet
/**:
  ros__parameters:
    model: hstrnet
    weights: /data/hstrnet  # or the checkpoint's folder, which is then converted at every start
    backend: tensorrt       # auto would carry on through cuda if an engine were refused
    scale: 4
    max_delay: 0.0          # looking ahead is sharper, but runs the network more often
