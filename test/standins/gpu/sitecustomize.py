"""Gives the engine builder's process the same stand-in GPU as the test that started it."""

import fake_cuda

fake_cuda.install()
