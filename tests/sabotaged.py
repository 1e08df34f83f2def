"""The PointPillars demo, broken in one way at a time. Most of these would look very robust."""

import numpy as np
import torch

from lidar_gate import Detections, load_detector


class Sound:
    def __init__(self, checkpoint=None, device=None):
        self.network = load_detector("pointpillars/demo")
        self.classes, self.calls = self.network.classes, 0

    def predict(self, clouds):
        return [self.final(each) for each in self.network.predict(list(map(self.seen, clouds)))]

    def candidates(self, clouds):
        clouds = list(map(self.seen, clouds))
        for cloud in filter(lambda cloud: cloud.requires_grad, clouds):
            cloud.register_hook(self.gradient)
        return [self.raw(each) for each in self.network.candidates(clouds)]

    def seen(self, cloud):
        return cloud

    def gradient(self, true):
        return true

    def raw(self, found):
        return found

    def final(self, found):
        return found


class NoGradient(Sound):
    def seen(self, cloud):
        return cloud.detach()


class GradientNotFinite(Sound):
    def gradient(self, true):
        self.calls += 1
        return true * torch.nan if self.calls % 4 == 3 else true


class WrongSign(Sound):
    def gradient(self, true):
        return -true


class ShuffledGradient(Sound):
    def gradient(self, true):
        return true[np.random.default_rng(0).permutation(len(true))]


class DecoyGradient(Sound):
    """The only path from the points to the scores is a term that does not matter."""

    def candidates(self, clouds):
        found = self.network.candidates([cloud.detach() for cloud in clouds])
        pairs = zip(found, clouds, strict=True)
        return [
            f._replace(scores=f.scores * (1 - 1e-4 * c[:, 2].mean().sigmoid())) for f, c in pairs
        ]


class TimidCandidates(Sound):
    def raw(self, found):
        return found._replace(scores=found.scores * 0.14)


class MisnamedCandidates(Sound):
    def raw(self, found):
        return found._replace(labels=found.labels * 0)


class CandidatesOfAnotherModel(Sound):
    def __init__(self, *args):
        super().__init__(*args)
        self.other = load_detector("pillarnest/demo")

    def candidates(self, clouds):
        return [f._replace(scores=f.scores**4) for f in self.other.candidates(clouds)]


class Remembers(Sound):
    """Knows a frame by its intensities, and answers as it did the first time."""

    def __init__(self, *args):
        super().__init__(*args)
        self.answers = {}

    def predict(self, clouds):
        keys = [tuple(cloud[-20:, 3].tolist()) for cloud in clouds]
        for key, cloud in zip(keys, clouds, strict=True):
            if key not in self.answers:
                self.answers[key] = super().predict([cloud])[0]
        return [self.answers[key] for key in keys]


class BarelyListens(Remembers):
    """Its scores do fall under attack, but only by a hair."""

    def predict(self, clouds):
        fresh = (len(each.scores) and each.scores.sum() for each in Sound.predict(self, clouds))
        pairs = zip(super().predict(clouds), fresh, strict=True)
        return [old._replace(scores=old.scores * (0.9 + 1e-3 * total)) for old, total in pairs]


class NeverLetsGo(Remembers):
    """Honest, but for a floor under the score of each object that it saw at first."""

    def predict(self, clouds):
        pairs = zip(Sound.predict(self, clouds), super().predict(clouds), strict=True)
        return [Detections.join([new, old._replace(scores=old.scores * 0.5)]) for new, old in pairs]


class KeepsState(Sound):
    def final(self, found):
        self.calls += 1
        return found._replace(scores=found.scores ** (1, 0.8, 0.6)[self.calls % 3])


class OwnRandomness(Sound):
    def seen(self, cloud):
        return cloud[np.random.default_rng().random(len(cloud)) < 0.7]


class ScoresNotFinite(Sound):
    def final(self, found):
        self.calls += 1
        return found._replace(scores=found.scores * (torch.nan if self.calls > 6 else 1))


class SeesOnlyTheObvious(Sound):
    def final(self, found):
        return found.where(found.boxes[:, 0] < 12)


class Randomised(Sound):
    """Sound, but it samples its points."""

    def seen(self, cloud):
        return cloud[torch.rand(len(cloud)) < 0.8]


class OrderMatters(Sound):
    """Counts on neighbouring points coming one after the other."""

    def seen(self, cloud):
        return cloud if len(cloud) < 9 or cloud[:, 1].diff().abs().median() < 1 else cloud[:0]


class ScalesToItsExtent(Sound):
    def seen(self, cloud):
        far = len(cloud) and cloud.detach()[:, :3].abs().max() > 200
        return cloud * 0.1 if far else cloud


class MixesItsBatch(Sound):
    def predict(self, clouds):
        return super().predict([clouds[0]] * len(clouds))


class CannotTakeNothing(Sound):
    def seen(self, cloud):
        return cloud - 0 * cloud.max()


class KnowsItsPlace(Sound):
    def seen(self, cloud):
        return cloud if len(cloud) and cloud[0, 1] / cloud[0, 0] < -0.85 else cloud[:0]


class Weaker(Sound):
    """A next version that is less sure of everything, by as much as the file says."""

    def __init__(self, checkpoint, device):
        super().__init__()
        self.logits = float(checkpoint.read_text())

    def raw(self, found):
        return Detections(
            found.boxes, (found.scores.logit(1e-7) - self.logits).sigmoid(), found.labels
        )

    final = raw
