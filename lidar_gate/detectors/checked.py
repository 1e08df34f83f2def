"""A detector as the gate uses it: its outputs checked, and its labels in the dataset's classes."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from lidar_gate.detectors.glimpses import has_windows, within_reach
from lidar_gate.detectors.nets.windows import Windows
from lidar_gate.detectors.protocol import Detections, Detector, Focus, predict_moving_of
from lidar_gate.detectors.watchdog import Watchdog
from lidar_gate.errors import GateError

_KEPT_FOCI = 8


class StopEarly(BaseException):
    """Leaves a forward pass from a hook. Not an Exception, so that no detector swallows it."""


class OutOfMemory(GateError):
    """A smaller batch may fit."""


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one line that says where."""
    try:
        yield
    except GateError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        outside = [frame for frame in frames if "site-packages" not in frame.filename]
        last = (outside or frames)[-1]
        kind = OutOfMemory if isinstance(error, torch.cuda.OutOfMemoryError) else GateError
        raise kind(
            f"{what} raised {type(error).__name__}: {error} ({last.filename}, line {last.lineno})"
        ) from error


def _windows_for(network: Any, label_map: Tensor, focus: Focus, span: float) -> Windows:
    box, label = (focus.labels[:, None] == label_map).nonzero().unbind(1)
    return network.windows(focus.boxes[box], label, int(span))


class CheckedDetector:
    def __init__(
        self,
        detector: Detector,
        label_map: Sequence[int],
        device: torch.device,
        watchdog: Watchdog | None = None,
    ) -> None:
        """`label_map` gives each of the detector's classes the dataset's label, or -1."""
        self.detector: Any = detector
        self.device, self._watchdog = device, watchdog or Watchdog()
        self.label_map = list(label_map)
        self._labels = torch.tensor(label_map, device=device)
        # A search keeps its focus for many steps, and the searches of a batch take turns.
        self._windows = lru_cache(_KEPT_FOCI)(partial(_windows_for, self.detector, self._labels))
        self.has_windows = has_windows(detector)
        self.tested_labels = sorted(set(label_map) - {-1})

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        with self._watchdog.watch(what), blame(what):
            yield

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        """By falling score."""
        with torch.no_grad():
            found = self._call("predict", clouds)
        return [each.best_first() for each in found]

    def predict_moving(self, clouds: Sequence[Tensor]) -> list[Detections]:
        """The same, with the velocity in x and y after each box if the detector gives one."""
        if predict_moving_of(self.detector) == self.detector.predict:
            return self.predict(clouds)
        with torch.no_grad():
            return [each.best_first() for each in self._call("predict_moving", clouds)]

    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self._call("candidates", clouds)

    def glimpse(
        self, method: str, clouds: Sequence[Tensor], foci: Sequence[Focus], span: float
    ) -> list[Detections]:
        """What `predict` or `candidates` gives for some objects, from the scene around them."""
        pairs = zip(clouds, foci, strict=True)
        if self.has_windows:
            return [self._through_windows(cloud, focus, span) for cloud, focus in pairs]
        return getattr(self, method)([within_reach(c, focus.boxes, span) for c, focus in pairs])

    def _through_windows(self, cloud: Tensor, focus: Focus, span: float) -> Detections:
        with self.guard("the detector's windows"):
            found = self.detector.glimpse(cloud, self._windows(focus, span))
        return found._replace(labels=self._labels[found.labels])

    def _call(self, method: str, clouds: Sequence[Tensor]) -> list[Detections]:
        with self.guard(f"the detector's {method}()"):
            # Copies, since detectors often shift or scale their input in place.
            found = getattr(self.detector, method)([cloud.clone() for cloud in clouds])
        if not isinstance(found, Sequence) or len(found) != len(clouds):
            raise GateError(f"{method}() must return a list with one Detections for each cloud")
        return [self._check(method, each) for each in found]

    def _check(self, method: str, found: Detections) -> Detections:
        if not isinstance(found, Detections) or not all(map(torch.is_tensor, found)):
            raise GateError(f"{method}() must return lidar_gate.Detections that hold tensors")
        boxes, scores, labels = (part.to(self.device) for part in found)
        count = scores.numel()
        columns = 9 if method == "predict_moving" and boxes.shape[1:] == (9,) else 7
        if (boxes.shape, scores.shape, labels.shape) != ((count, columns), (count,), (count,)):
            shapes = ", ".join(str(tuple(part.shape)) for part in found)
            raise GateError(f"{method}() gave the shapes {shapes}, not (M, 7), (M,), (M,)")
        classes = len(self.label_map)
        faults = {
            "a box that is not finite": ~boxes.isfinite().all(),
            "a box of negative size": (boxes[:, 3:6] < 0).any(),
            "a score that is not a number from 0 to 1": ~((scores >= 0) & (scores <= 1)).all(),
            f"a label that is not an index into its {classes} classes": (
                (labels < 0) | (labels >= classes) | (labels != labels.long())
            ).any(),
        }
        for fault, seen in zip(faults, torch.stack(list(faults.values())).tolist(), strict=True):
            if seen:
                raise GateError(f"{method}() gave {fault}")
        labels = self._labels[labels.long()]
        return Detections(boxes.float(), scores.float(), labels).where(labels >= 0)
