"""Keep PyTorch to what the job was given."""

import torch

import logisched


def use_allocation() -> torch.device:
    """This task's device. Left alone, torch takes every core and any GPU that it can see."""
    job = logisched.current()
    torch.set_num_threads(job.cpus)
    if (job.job_id and not job.gpus) or not torch.cuda.is_available():
        return torch.device("cpu")
    # A task sees either all of the job's GPUs on the node or, where the site binds them, its own.
    device = torch.device("cuda", job.local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device
