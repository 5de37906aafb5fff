"""Fits the slowdowns of dispatch/device/durations.cpp, and a factor on each GPU's rates."""

import zlib
from collections import Counter

import numpy as np
from scipy.optimize import least_squares

from benchmarks.step_time.workloads import Result
from fake_tensor import _C, FakeTensorMode

FOLDS = 5
NUDGE = 1e-6  # by which a time is changed to find a slope
TENSOR_CORE_CLASSES = 9
# For each class of meta_kernels/cost.h, the slowdown in computing that the fit is drawn towards.
EXPECTED = [1, 1.5, 1.1, 1.4, 1.6, 2, 1.2, 1.5, 2, 3, 6, 40, 100, 150, 50, 50, 50, 100, 100]
CLASSES = len(EXPECTED)
ELEMENTWISE = 11


class Model:
    """Its parameters are logarithms: two slowdowns for each class, then three for each GPU."""

    def __init__(self, results: list[Result]) -> None:
        self.results = [result for result in results if result.kernels]
        names = [FakeTensorMode(gpu=result.gpu).gpu.name for result in self.results]
        self.gpus = sorted(set(names))
        table = np.array(
            [
                (row, *kernel, times, self.gpus.index(names[row]), result.source == "NeuSight")
                for row, result in enumerate(self.results)
                for kernel, times in result.kernels.items()
            ]
        )
        row, kind, self._computing, self._accessing, self._times, gpu, in_float = table.T
        self._row = row.astype(int)
        self._least = np.array(list(map(_C.least_seconds, range(CLASSES))))[kind.astype(int)]
        rates = 2 * CLASSES + 3 * gpu
        self._spare = 2 * CLASSES + 3 * len(self.gpus)  # a parameter that stays zero
        product_rate = np.where(kind < TENSOR_CORE_CLASSES, rates + in_float, self._spare)
        self._places = np.array([kind, product_rate, CLASSES + kind, rates + 2], dtype=int)
        self.measured = np.array([result.measured for result in self.results])
        self._start = np.log(EXPECTED + [1.05] * CLASSES + [1] * (3 * len(self.gpus) + 1))
        sizes = Counter((result.source, result.family) for result in self.results)
        self._weights = np.array([sizes[x.source, x.family] ** -0.25 for x in self.results])
        # The RTX 3090's rows are from torch 1.12 and 2.4, and serve mostly as a check.
        self._weights *= [0.2 if x.gpu == "3090" else 1 for x in self.results]
        # Most jobs consist of a transformer's layers.
        self._weights *= [2.5 if x.source.startswith("Vidur") else 1 for x in self.results]
        self._weights /= self._weights.mean()

    def _predict(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The seconds of each row, and the slopes of their logarithms."""
        logs = parameters[self._places]
        one = self._computing * np.exp(logs[0] + logs[1])
        other = self._accessing * np.exp(logs[2] + logs[3])
        each = _C.kernel_seconds(one, other)
        seconds = np.bincount(self._row, (self._least + each) * self._times)
        by_one = _C.kernel_seconds(one * (1 + NUDGE), other) - each
        by_other = _C.kernel_seconds(one, other * (1 + NUDGE)) - each
        slopes = np.zeros(len(seconds) * len(parameters))
        for places, rise in zip(self._places, (by_one, by_one, by_other, by_other), strict=True):
            share = rise / NUDGE * self._times
            slopes += np.bincount(self._row * len(parameters) + places, share, len(slopes))
        return seconds, slopes.reshape(len(seconds), -1) / seconds[:, None]

    def fit(self, chosen: np.ndarray) -> np.ndarray:
        pull = np.full(len(self._start), 0.15)
        pull[[0, CLASSES + ELEMENTWISE, self._spare]] = (
            100  # the rates are those of products and of addition
        )
        pull[CLASSES + 1 : 2 * CLASSES].clip(0.5, out=pull[CLASSES + 1 : 2 * CLASSES])
        pull[2 * CLASSES - 1] = 3  # each pass of a batch norm is counted
        pull[ELEMENTWISE] = 3  # memory limits a kernel that loads whole vectors
        pull[2 * CLASSES + 2 :: 3] = 10  # the rates of memory are close to the data sheets'
        lowest = np.full(len(self._start), -np.inf)
        lowest[1 : 2 * CLASSES] = np.log(0.8)
        self._start[CLASSES + ELEMENTWISE] = 0

        def errors(parameters: np.ndarray) -> np.ndarray:
            ratios = np.log(self._predict(parameters)[0] / self.measured)
            return np.r_[(self._weights * ratios)[chosen], pull * (parameters - self._start)]

        def slopes(parameters: np.ndarray) -> np.ndarray:
            own = self._weights[:, None] * self._predict(parameters)[1]
            return np.r_[own[chosen], np.diag(pull)]

        options = {"loss": "soft_l1", "f_scale": 0.05, "max_nfev": 50}
        return least_squares(errors, self._start, slopes, (lowest, np.inf), **options).x

    def held_out(self) -> list[Result]:
        """Each row as estimated by a fit that saw no row of its family."""
        folds = np.array([zlib.crc32(result.family.encode()) % FOLDS for result in self.results])
        seconds = np.array([self._predict(self.fit(folds != fold))[0] for fold in range(FOLDS)])
        own = seconds[folds, np.arange(len(folds))]
        return [x._replace(estimated=time) for x, time in zip(self.results, own, strict=True)]
