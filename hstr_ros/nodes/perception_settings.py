"""The parameters of the detection and tracking nodes."""

from hstr_ros.nodes.setting import Setting

PERCEPTION_SETTINGS = {
    "detector": Setting("", "An ONNX detector. Empty to find moving objects, with no model."),
    "detector_classes": Setting("", "A file of its class names. Empty for those that it brings."),
    "detector_backend": Setting("auto", "What runs it: tensorrt, openvino, onnxruntime or auto."),
    "detector_size": Setting(800, "The longest side of its input, if it takes any.", (32, 8192)),
    "detector_layout": Setting("auto", "The form of its outputs. auto tells by a trial run."),
    "detector_levels": Setting("auto", "Its input's levels: unit, imagenet, bytes or auto."),
    "detector_keep": Setting([], "The classes to report, such as [car, truck]. Empty for all."),
    "detector_mask": Setting("", "An image that is black where detections are to be ignored."),
    "min_score": Setting(0.3, "The ONNX detector's least score.", (0, 1), live=True),
    "tiles": Setting(True, "Cut a frame larger than the detector's input into tiles.", live=True),
    "min_contrast": Setting(
        16.0, "Grey levels by which a moving object differs from the ground.", (2, 200), live=True
    ),
    "min_hits": Setting(3, "Detections of an object before it gets an id.", (1, 100), live=True),
    "max_unseen": Setting(
        1.5, "Seconds for which a hidden object keeps its id.", (0, 60), live=True
    ),
    "use_images": Setting(True, "Follow objects in the images, and publish tracks for each."),
    "preview_rate": Setting(15.0, "Previews a second, at most.", (0.1, 120), live=True),
    "preview_width": Setting(960, "The preview's greatest width.", (64, 7680), live=True),
}
