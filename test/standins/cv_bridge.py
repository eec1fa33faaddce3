"""A stand-in for the part of cv_bridge that the nodes use: building outgoing images."""

import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage, Image

CHANNELS = {"mono8": 1, "bgr8": 3, "rgb8": 3, "bgra8": 4, "rgba8": 4}


class CvBridgeError(TypeError):
    pass


class CvBridge:
    def cv2_to_imgmsg(self, cvim, encoding="passthrough", header=None):
        if not isinstance(cvim, np.ndarray):
            raise TypeError("the image is not a NumPy array")
        channels = np.atleast_3d(cvim).shape[2]
        if encoding == "passthrough":
            encoding = f"8UC{channels}"
        elif CHANNELS.get(encoding) != channels or cvim.dtype != np.uint8:
            raise CvBridgeError(f"the image does not fit the encoding {encoding}")
        message = Image(height=cvim.shape[0], width=cvim.shape[1], encoding=encoding)
        if header is not None:
            message.header = header
        message.data.frombytes(cvim.tobytes())
        message.step = len(message.data) // message.height
        return message

    def cv2_to_compressed_imgmsg(self, cvim, dst_format="jpg"):
        message = CompressedImage(format=dst_format)
        message.data.frombytes(cv2.imencode(f".{dst_format}", cvim)[1].tobytes())
        return message
