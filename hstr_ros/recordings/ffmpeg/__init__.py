"""All use of FFmpeg, through PyAV 12.3 or later: video files, and the packets of video topics."""
