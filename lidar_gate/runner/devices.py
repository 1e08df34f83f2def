"""Each worker's share of the machine."""

import torch

from lidar_gate.errors import GateError

# Fixed whatever the workers, so that their number cannot move a value.
BATCH_SIZES = {"cpu": 1, "cuda": 4}


def choose_device(wanted: str, worker: int) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if wanted == "cpu" or (wanted == "auto" and not gpus):
        return torch.device("cpu")
    index = wanted.partition(":")[2]
    if int(index or 0) >= gpus:
        raise GateError(f"--device {wanted}: torch {torch.__version__} sees {gpus} CUDA devices")
    return torch.device("cuda", int(index) if index else worker % gpus)


def claim_device(wanted: str, worker: int, workers: int) -> torch.device:
    """Call once in a process: it divides the threads that the process has."""
    device = choose_device(wanted, worker)
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # Verdicts come from full precision, and convolutions default to less.
        torch.backends.cudnn.allow_tf32 = False
    return device
