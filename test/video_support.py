"""Video files and packets made with FFmpeg alone, as a camera would make them."""

from fractions import Fraction

import av

ENCODERS = {
    "h264": ("libx264", {"x264-params": "scenecut=0"}),
    "hevc": ("libx265", {"x265-params": "log-level=none:scenecut=0:open-gop=0"}),
}


def write_video(path, frames, rate=30, stamps=None, codec="libx264", pixels="yuv420p", **options):
    """`frames` are BGR arrays, or FFmpeg's own frames."""
    muxer = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    aspect = options.pop("aspect", None)
    defaults = {"crf": "12", "preset": "veryfast"} if codec == "libx264" else {}
    with av.open(str(path), "w", container_options=muxer) as container:
        stream = container.add_stream(codec, rate, options={**defaults, **options})
        context = stream.codec_context
        context.time_base = Fraction(1, 3000)
        for index, frame in enumerate(frames):
            if not isinstance(frame, av.VideoFrame):
                frame = av.VideoFrame.from_ndarray(frame, "bgr24")
            if not index:
                context.width, context.height, context.pix_fmt = frame.width, frame.height, pixels
                if aspect:
                    context.sample_aspect_ratio = aspect
            frame.pts = round(3000 * (stamps[index] if stamps else index / rate))
            frame.time_base = Fraction(1, 3000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def packets(frames, codec, every=8, b_frames=0):
    """Each packet's bytes, with the number of its frame. A key frame comes every so many."""
    name, options = ENCODERS[codec]
    encoder = av.CodecContext.create(name, "w")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 30)
    ((key, value),) = options.items()
    value += f":keyint={every}:bframes={b_frames}:b-adapt=0"
    encoder.options = {key: value, "crf": "14", "preset": "veryfast"}
    made = []
    for index, image in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = index
        made += encoder.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in made + encoder.encode(None)]
