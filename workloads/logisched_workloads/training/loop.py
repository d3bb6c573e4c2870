"""The DDP training loop. logisched has set the rendezvous, so each rank only has to join it."""

import hashlib
import io
import math
import time
from pathlib import Path

import numpy as np

import logisched
from logisched.model.errors import extra
from logisched.user_files import write_file
from logisched_workloads.training.forecast import Forecast, Recipe
from logisched_workloads.training.history import History
from logisched_workloads.training.network import Examples, Network

with extra("training"):
    import torch
    from torch import distributed
    from torch.nn.parallel import DistributedDataParallel

CHECKPOINT_VERSION = 1


def run(history: History, recipe: Recipe) -> Forecast:
    """Train as one rank of the current job."""
    job = logisched.current()
    torch.set_num_threads(job.cpus)  # torch would otherwise take every core of the node
    torch.manual_seed(recipe.seed)
    device = _device(job.local_rank)
    examples = Examples(history, recipe, device)
    network = Network(recipe).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate)
    checkpoint = job.checkpoints / f"forecast-{_fingerprint(history, recipe)}.pt"
    first_step = _restore(checkpoint, network, optimizer)

    if job.world_size > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    # The DDP wrapper lives in _fit, so it is freed before the group. Gloo can deadlock otherwise.
    finished = _fit(network, optimizer, examples, recipe, first_step, checkpoint)
    if job.world_size > 1:
        distributed.barrier()  # no rank's exit may cut rank 0's checkpoint short
        distributed.destroy_process_group()
    if not finished:
        job.resume_later()

    split = examples.held_out_from
    actual = history.demand[:, split:]
    week_before = history.demand[:, split - 7 + np.arange(recipe.horizon) % 7]
    ahead = examples.predict(network, history.days).tolist()
    return Forecast(
        first_day=history.next_day,
        demand=dict(zip(history.items, ahead, strict=True)),
        error=float(abs(examples.predict(network, split) - actual).mean()),
        baseline_error=float(abs(week_before - actual).mean()),
        ranks=job.world_size,
        device=device.type,
        resumed_from=first_step,
        weights=_to_bytes(network.cpu().state_dict()),
    )


def _fit(
    network: Network,
    optimizer: torch.optim.Optimizer,
    examples: Examples,
    recipe: Recipe,
    first_step: int,
    checkpoint: Path,
) -> bool:
    """Take the steps that are left. Returns False if it saved and stopped before the last."""
    job = logisched.current()
    model = DistributedDataParallel(network) if job.world_size > 1 else network
    saved_at = time.monotonic()
    for step in range(first_step, recipe.steps):
        stopping = _on_any_rank(job.should_stop(), examples.device)
        if job.rank == 0 and (stopping or time.monotonic() - saved_at >= recipe.checkpoint_seconds):
            _save(checkpoint, network, optimizer, step)
            saved_at = time.monotonic()
        if stopping:
            return False
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * math.cos(math.pi / 2 * step / recipe.steps) ** 2
        optimizer.zero_grad()
        loss = examples.loss(model, step, job.rank, job.world_size)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        if job.rank == 0 and step % max(1, recipe.steps // 20) == 0:
            print(f"step {step} of {recipe.steps}: loss {loss.item():.4f}")
    return True


def _device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # A task sees either all of the node's GPUs or, where the site binds them, only its own.
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def _on_any_rank(flag: bool, device: torch.device) -> bool:
    """Ranks hear of a preemption at different moments, and must stop at the same step."""
    if not distributed.is_initialized():
        return flag
    votes = torch.tensor(int(flag), device=device)
    distributed.all_reduce(votes)
    return bool(votes)


def _fingerprint(history: History, recipe: Recipe) -> str:
    """Keeps the checkpoints of different trainings in one job apart."""
    settings = recipe.model_dump_json(exclude={"checkpoint_seconds"})
    return hashlib.sha256(settings.encode() + history.demand.tobytes()).hexdigest()[:12]


def _save(path: Path, network: Network, optimizer: torch.optim.Optimizer, step: int) -> None:
    state = {
        "version": CHECKPOINT_VERSION,
        "step": step,
        "network": network.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    write_file(path, _to_bytes(state))


def _restore(path: Path, network: Network, optimizer: torch.optim.Optimizer) -> int:
    """Load the checkpoint if there is one, and return the step to go on with."""
    if not path.exists():
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    if state.get("version") != CHECKPOINT_VERSION:
        raise logisched.InputError(f"{path} was written by another release of logisched.")
    network.load_state_dict(state["network"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def _to_bytes(state: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()
