"""Each compiled kernel against its plain definition, at any size and on any number of cores."""

import ctypes
import mmap

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hstr_ros.core import optics
from hstr_ros.core.images import cubic_weights, enlarging_weights, resize_matrix
from hstr_ros.core.noise import OPPONENT
from hstr_ros.kernels import align, composite, filters, threads, warp
from hstr_ros.kernels.compare import Comparison, Tolerance

sizes = st.tuples(st.integers(1, 70), st.integers(1, 40))  # rows and columns
scales, seeds = st.sampled_from([2, 3, 4]), st.integers(0, 2**32 - 1)
wild = st.floats(width=32) | st.floats(-100, 100, width=32)
few = settings(max_examples=25)


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def texture(seed, *shape):
    return cv2.GaussianBlur(noise(seed, *shape), (5, 5), 0).reshape(shape)


def box(plane, side):
    return cv2.blur(plane, (side, side), borderType=cv2.BORDER_REPLICATE).reshape(plane.shape)


def binomial(plane):
    return cv2.GaussianBlur(plane, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)


def enlarged(image, scale, cubic=True):
    for axis in 0, 1:
        nearest = (np.arange(image.shape[axis])[:, None] + np.arange(-2, 3)).clip(
            0, image.shape[axis] - 1
        )
        rows = np.einsum(
            "pk,nk...->np...", enlarging_weights(scale, cubic), np.moveaxis(image, axis, 0)[nearest]
        )
        image = np.moveaxis(rows.reshape(-1, *rows.shape[2:]), 0, axis)
    return image


def assert_rounded(result, exact, slack=0.01):
    assert result.dtype == np.uint8 and np.abs(result - exact.clip(0, 255)).max() <= 0.5 + slack


@few
@given(sizes, seeds, st.sampled_from([1, 3]), st.integers(0, 9), st.booleans())
def test_blur(size, seed, channels, reach, floats):
    image, taps = (
        noise(seed, *size, channels),
        np.random.default_rng(seed).normal(0.2, 0.2, 2 * reach + 1),
    )
    exact = cv2.sepFilter2D(image.astype(float), -1, taps, taps, borderType=cv2.BORDER_REPLICATE)
    exact = exact.reshape(image.shape)
    if floats:
        np.testing.assert_allclose(filters.blur(image.astype("f4"), taps), exact, atol=0.01)
    else:
        assert_rounded(filters.blur(image, taps), exact)


@few
@given(sizes, seeds, scales, st.floats(0, optics.MAX_BLUR))
def test_reduce(size, seed, scale, blur):
    image, taps = noise(seed, scale * size[0], scale * size[1], 3), optics.block_taps(blur, scale)
    corner = ((len(taps) - scale) // 2,) * 2
    exact = cv2.sepFilter2D(
        image.astype(float), -1, taps, taps, anchor=corner, borderType=cv2.BORDER_REPLICATE
    )
    np.testing.assert_allclose(
        filters.reduce(image, taps, scale), exact[::scale, ::scale], atol=0.01
    )


@few
@given(sizes, seeds, scales)
def test_compositing(size, seed, scale):
    low, coarse = noise(seed, 2, *size, 3).astype("f4")
    under, over = noise(seed + 1, 2, scale * size[0], scale * size[1], 3)
    mask = noise(seed + 2, *size) / np.float32(255)
    weight, base = enlarged(mask, scale, cubic=False)[..., None], enlarged(low, scale)
    assert_rounded(composite.enlarge(low, scale), base)
    assert_rounded(composite.enlarge(low - 128, scale, onto=under), base - 128 + under)
    assert_rounded(composite.blend(under, over, mask), under + weight * (over - 1.0 * under))
    detail = over - enlarged(coarse, scale)
    assert_rounded(composite.add_detail(low, over, coarse, mask), base + weight * detail)


@few
@given(sizes, sizes, seeds, st.sampled_from([1, 2, 3, 4]))
def test_warp(size, source, seed, scale):
    image = texture(seed, *source, 3)
    grid = np.random.default_rng(seed).uniform(-3, 50, (2, size[0] + 2, size[1] + 2))
    inner = np.s_[scale:-scale, scale:-scale]
    x, y = (enlarged(g, scale, False)[inner].clip(0, n - 1) for g, n in zip(grid, source[::-1]))
    exact = 0
    for down in range(-1, 3):
        for across in range(-1, 3):
            column, row = np.floor(x) + across, np.floor(y) + down
            weight = np.prod(
                [cubic_weights(abs(d), warp.SHARPNESS) for d in (x - column, y - row)], 0
            )
            pixels = image[
                row.clip(0, source[0] - 1).astype(int), column.clip(0, source[1] - 1).astype(int)
            ]
            exact = exact + weight[..., None] * pixels
    assert_rounded(warp.Warper(image)(grid, scale), exact, slack=1.5)  # positions are rounded


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_a_warp_by_whole_pixels_copies_them(scale):
    image, flow = noise(0, 30 * scale, 21 * scale, 3), np.zeros((2, 30, 21))
    grid = align.sampling_grid(flow, resize_matrix((1, 1), (scale, scale)))
    assert np.array_equal(warp.Warper(image)(grid, scale), image)


def plain_refinement(low, blurred, matrix, flow):
    rows, columns = np.indices(low.shape)

    def position(u, v):
        x, y, depth = np.tensordot(matrix, [columns + u, rows + v, np.ones(low.shape)], 1)
        return x / depth, y / depth

    def look(u, v):
        x, y = (p.clip(0, n - 1) for p, n in zip(position(u, v), blurred.shape[::-1]))
        padded, i, j = np.pad(blurred, (0, 1), "edge").astype(float), y.astype(int), x.astype(int)
        above, below = (
            padded[n, j] + (x - j) * (padded[n, j + 1] - padded[n, j]) for n in (i, i + 1)
        )
        return above + (y - i) * (below - above)

    u, v = flow
    inside = np.prod(
        [(p > -0.5) & (p < n - 0.5) for p, n in zip(position(u, v), blurred.shape[::-1])], 0
    )
    dx, dy = (
        inside * (look(u + 0.5, v) - look(u - 0.5, v)),
        inside * (look(u, v + 0.5) - look(u, v - 0.5)),
    )
    error = low - look(u, v)
    target = error - box(error, 5) + dx * (u - box(u, 5)) + dy * (v - box(v, 5))
    xx, yy, xy, xt, yt = (
        box(box(p, 3), 3) for p in (dx * dx, dy * dy, dx * dy, dx * target, dy * target)
    )
    xx, yy = xx + align.DAMPING, yy + align.DAMPING
    step = np.array([yy * xt - xy * yt, xx * yt - xy * xt]) / (xx * yy - xy**2)
    flow = step + [box(u, 5), box(v, 5)]
    for neighbours in align.FAR, align.NEAR:
        padded = np.pad(flow, ((0, 0), (4, 4), (4, 4)), "edge")
        flows = [padded[:, rows + 4 + y, columns + 4 + x] for x, y in ((0, 0), *neighbours)]
        weights = [(box((low - look(*each)) ** 2, 3) + align.GOOD_FIT) ** -3 for each in flows]
        flow = sum(weight * each for weight, each in zip(weights, flows)) / sum(weights)
    return flow


@few
@given(sizes, seeds, scales)
def test_refining_the_flow(size, seed, scale):
    rng, blurred = np.random.default_rng(seed), texture(seed, scale * size[0], scale * size[1])
    matrix = resize_matrix((1, 1), (scale, scale)) + rng.normal(0, [[0.02], [0.02], [1e-4]], (3, 3))
    low, flow = cv2.resize(blurred, size[::-1]), rng.normal(0, 0.2, (2, *size))
    refined = align.refine_flow(low, align.with_next_row(blurred), matrix, flow)
    np.testing.assert_allclose(refined, plain_refinement(low, blurred, matrix, flow), atol=0.005)


@few
@given(sizes, seeds)
def test_comparing(size, seed):
    rng, low = np.random.default_rng(seed), texture(seed, *size, 3)
    seen, flow = low + rng.normal(0, 3, low.shape), rng.normal(0, 0.06, (2, *size))
    reach, tolerance = (
        rng.random(size) > 0.2,
        Tolerance((1, 2), (3, 5), (0.01, 0.02), 9, 0.002, 0.1, 2, 1.5),
    )

    def energy_of_texture(image):
        return box(np.mean((image - box(image, 3)) ** 2, 2), 3)

    residual = (low - seen - box(low - seen, 7)) @ OPPONENT.T
    squares = residual[..., 0] ** 2, (residual[..., 1:] ** 2).sum(2)
    energies, detail = [binomial(each) for each in squares], energy_of_texture(seen)
    variance = sum(box(axis**2, 9) - box(axis, 9) ** 2 for axis in flow)
    motion = tolerance.per_motion * np.maximum(variance - tolerance.still, 0)
    change = np.max(
        [
            e / (f + np.minimum(s + motion, tolerance.most) * detail)
            for e, f, s in zip(energies, tolerance.floor, tolerance.share)
        ],
        0,
    )
    excess = sum(np.maximum(e - n, 0) for e, n in zip(energies, tolerance.noise))
    same, signal = 1 / (1 + change**3), box(detail, 3) + tolerance.least_texture
    fit = same * signal / (signal + tolerance.distrust * excess)
    unchanged, mask = (reach * np.minimum(each, binomial(each)) for each in (same, fit))
    luma, chroma = (
        np.minimum(n / (box(s, 5) + 1e-20), 1) for n, s in zip(tolerance.noise, squares)
    )
    grain = (np.dstack([luma, chroma, chroma]) * residual) @ np.linalg.inv(OPPONENT).T

    comparison = Comparison(low, seen)
    np.testing.assert_allclose(comparison.low_texture, energy_of_texture(1.0 * low), 1e-3, 1e-3)
    wanted = unchanged, mask, low - mask[..., None] * grain
    for result, exact in zip(comparison.weigh(tolerance, flow, reach), wanted):
        np.testing.assert_allclose(result, exact, atol=0.01)


def fenced(array, at_end):
    """A copy beside a page that cannot be read, so that a read beyond it ends the process."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in 0, pages + 1:
        address = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@settings(max_examples=60)
@given(st.data(), sizes, sizes, scales, st.booleans())
def test_no_flow_or_homography_reads_outside_an_image(data, size, source, scale, at_end):
    flow = fenced(data.draw(arrays("f4", (2, *size), elements=wild)), at_end)
    matrix = data.draw(arrays("f4", (3, 3), elements=wild))
    blurred = fenced(align.with_next_row(noise(0, source[0], source[1] + 1)), at_end)
    refined = align.refine_flow(fenced(noise(1, *size), at_end), blurred, matrix, flow)
    warper = warp.Warper(np.full((*source, 3), 77, np.uint8))
    warper._padded = fenced(warper._padded, at_end)
    for each in flow, refined:
        assert (warper(align.sampling_grid(each, matrix), scale) == 77).all()


@few
@given(sizes, scales, st.booleans())
def test_no_size_reads_outside_an_image(size, scale, at_end):
    low, sharp = (
        fenced(np.full((n * size[0], n * size[1], 3), 9, "u1"), at_end) for n in (1, scale)
    )
    seen = fenced(filters.reduce(sharp, optics.block_taps(8, scale), scale), at_end)
    mask, flow = fenced(np.ones(size, "f4"), at_end), fenced(np.zeros((2, *size), "f4"), at_end)
    weighed = Comparison(low, seen).weigh(
        Tolerance((1, 1), (1, 1), (0, 0), 0, 0, 1, 1, 1), flow, mask
    )
    pictures = (
        filters.blur(sharp, optics.taps_at(8, scale)),
        composite.enlarge(seen, scale, onto=sharp) - 9,
        composite.add_detail(seen, sharp, seen, mask),
        composite.blend(sharp, sharp, mask),
        weighed.denoised.round(),
    )
    assert all((picture == 9).all() for picture in pictures)


def test_the_number_of_cores_changes_nothing(monkeypatch):
    blurred, flow = texture(0, 600, 160), np.random.default_rng(0).normal(0, 0.5, (2, 150, 40))
    arguments = blurred[2::4, 2::4], align.with_next_row(blurred), np.diag([4.0, 4, 1]), flow
    results = []
    for cores in 1, 5:
        monkeypatch.setattr(threads, "CORES", cores)
        results.append(align.refine_flow(*arguments))
    assert np.array_equal(*results)


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.for_each(range(-50, 50), lambda n: 1 / n, 2)
