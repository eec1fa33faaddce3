"""The GPU's operators against the compiled kernels. Without a GPU, the CPU stands in."""

import contextlib

import numpy as np
import pytest
from gpu_support import has_gpu, stand_in_gpu, weights_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from test_kernels import noise, scales, seeds, sizes, texture, wild

from hstr_ros.backends import open_backend
from hstr_ros.core import optics
from hstr_ros.core.images import resize_matrix
from hstr_ros.kernels.align import with_next_row
from hstr_ros.kernels.compare import Tolerance
from hstr_ros.kernels.operators import CPU
from hstr_ros.kernels.warp import Warper

few = settings(max_examples=10)


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with contextlib.nullcontext() if has_gpu() else stand_in_gpu(tmp_path_factory.mktemp("cache")):
        backend = open_backend("cuda", weights_of("lite"))
        with backend.working():
            yield backend.operators


def assert_same(gpu, compute, slack, where=...):
    wanted = compute(CPU)
    for _ in range(4):  # the last two replay a CUDA graph
        for result, exact in zip(gpu.fetch(*compute(gpu)), wanted):
            assert result.shape == exact.shape and result.dtype == exact.dtype
            assert np.abs(result.astype(float) - exact)[where].max() <= slack


@few
@given(size=sizes, seed=seeds, scale=scales, blur=st.floats(0, optics.MAX_BLUR))
def test_filters(gpu, size, seed, scale, blur):
    image = noise(seed, scale * size[0], scale * size[1], 3)
    taps, inverse = optics.block_taps(blur, scale), optics.inverse_taps(blur, scale, 0.1)
    assert_same(gpu, lambda ops: [ops.blur(ops.reduce(image, taps, scale), inverse)], 0.01)


@few
@given(size=sizes, seed=seeds, scale=scales)
def test_compositing(gpu, size, seed, scale):
    low, coarse = noise(seed, 2, *size, 3).astype("f4")
    under, over = noise(seed + 1, 2, scale * size[0], scale * size[1], 3)
    mask = noise(seed + 2, *size) / np.float32(255)

    def compute(ops):
        enlarged = ops.enlarge(low, scale), ops.enlarge(low - 128, scale, onto=under)
        return *enlarged, ops.blend(under, over, mask), ops.add_detail(low, over, coarse, mask)

    assert_same(gpu, compute, 1)


@few
@given(size=sizes, source=sizes, seed=seeds, scale=scales, whole=st.booleans())
def test_warping(gpu, size, source, seed, scale, whole):
    rng, image = np.random.default_rng(seed), Warper(texture(seed, *source, 3))
    flow, matrix = rng.normal(0, 2, (2, *size)), np.eye(3) + rng.normal(0, 1e-3, (3, 3))
    provenance = None if whole else noise(seed, *source)
    grid, table = CPU.sampling_grid(flow, matrix), rng.random(256).astype("f4")
    assert_same(gpu, lambda ops: [ops.sampling_grid(flow, matrix)], 1e-3)
    assert_same(gpu, lambda ops: [ops.warp(image, grid, scale)], 2)  # the CPU rounds positions
    assert_same(
        gpu, lambda ops: [ops.look_up(ops.provenance_at(provenance, source[::-1], grid), table)], 0
    )


@few
@given(seed=seeds, scale=scales, share=st.floats(0.6, 1))
def test_refining_the_flow_away_from_the_frames_edge(gpu, seed, scale, share):
    ground = texture(seed, 40 * scale, 60 * scale)
    low, blurred = ground[::scale, ::scale], with_next_row(ground[:, : int(60 * scale * share)])
    flow = np.random.default_rng(seed).normal(0, 0.2, (2, 40, 60))
    matrix, inner = resize_matrix((1, 1), (scale, scale)), np.s_[:, 11:-11, 11:-11]
    assert_same(gpu, lambda ops: [ops.refine_flow(low, blurred, matrix, flow)], 0.01, inner)


@few
@given(size=sizes, seed=seeds)
def test_comparing(gpu, size, seed):
    rng, low = np.random.default_rng(seed), texture(seed, *size, 3)
    seen, flow = low + rng.normal(0, 3, low.shape), rng.normal(0, 0.06, (2, *size))
    reach = (rng.random(size) > 0.2).astype("f4")
    tolerance = Tolerance((1, 2), (3, 5), (0.01, 0.02), 9, 0.002, 0.1, 2, 1.5)

    def compute(ops):
        found = ops.compare(low, seen)
        energies = found.luma_residual, found.chroma_residual, found.seen_texture, found.low_texture
        return *energies, *found.weigh(tolerance, flow, reach)

    assert_same(gpu, compute, 0.01)


@few
@given(flow=arrays("f4", (2, 5, 7), elements=wild), matrix=arrays("f4", (3, 3), elements=wild))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_flow_or_homography_reads_outside_an_image(gpu, flow, matrix):
    flat = np.full((9, 11, 3), 77, np.uint8)
    refined = gpu.refine_flow(noise(0, 5, 7), with_next_row(noise(1, 9, 11)), matrix, flow)
    for each in flow, refined:
        grid = gpu.sampling_grid(each, matrix)
        picture, levels = gpu.fetch(
            gpu.warp(Warper(flat), grid, 3), gpu.provenance_at(flat[..., 0], (11, 9), grid)
        )
        assert (picture == 77).all() and np.isin(levels, (0, 77)).all()
