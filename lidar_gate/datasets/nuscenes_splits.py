"""nuScenes' official splits, which its tables do not record."""

# The numbers of the 150 validation scenes, as first and last of each run.
_VAL_RUNS = (
    (3, 3), (12, 18), (35, 36), (38, 39), (92, 110), (221, 221), (268, 278), (329, 332),
    (344, 346), (519, 524), (552, 565), (625, 627), (629, 630), (632, 638), (770, 771),
    (775, 775), (777, 778), (780, 784), (794, 800), (802, 802), (904, 917), (919, 931),
    (962, 963), (966, 969), (971, 972), (1059, 1073),
)  # fmt: skip
VAL = frozenset(f"scene-{n:04}" for first, last in _VAL_RUNS for n in range(first, last + 1))
MINI_VAL = frozenset({"scene-0103", "scene-0916"})

TRAINVAL, MINI = "v1.0-trainval", "v1.0-mini"
SPLITS = {
    TRAINVAL: ("val", "train", "all"),
    MINI: ("mini_val", "mini_train", "val", "train", "all"),
}


def is_in_split(scene: str, version: str, split: str) -> bool:
    """Whatever a version holds that is not for validation is for training."""
    held_out = scene in (MINI_VAL if version == MINI else VAL)
    return split == "all" or held_out == split.endswith("val")
