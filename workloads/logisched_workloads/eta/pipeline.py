"""Every night: retrain on leftover capacity, validate, and replace the live replicas."""

from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from logisched import Analytics, Client, Fill, Job, LogischedError
from logisched.user_files import check_writable
from logisched_workloads.eta.model import Predictor, Score, score, split_by_day, train
from logisched_workloads.eta.trips import Arrival, read_trips

MIN_COVERAGE = 0.85
TOLERANCE = 1.02  # two equally good models differ by about this much
MAX_CHECKED_TRIPS = 2000  # they are sent to the live service


class ModelRejected(LogischedError):
    """The new model is not good enough to go live."""


class Night(NamedTuple):
    """One night's jobs. Each runs only if the one before it succeeded."""

    train: Job[Score]
    validate: Job[Score]
    roll_out: Job[None]


def nightly(
    client: Client,
    trips_file: Path | str,
    models: Path | str,
    service: str = "eta",
    day: date | None = None,
) -> Night:
    """Submit a day's jobs and return. Running it again that day repeats only those that failed."""
    run = f"{service}-{day or date.today()}"
    trips_file, model_file = Path(trips_file).absolute(), Path(models, f"{run}.json").absolute()
    check_writable(model_file)

    def step(name: str) -> dict[str, Any]:
        return {"name": f"{service}-{name}", "key": f"{run}-{name}", "retry_failed": True}

    trained = client.submit(Fill(memory="4G", **step("train")), train, trips_file, model_file)
    checking = Analytics(memory="4G", after=[trained], **step("validate"))
    checked = client.submit(checking, validate, trips_file, model_file, service)
    rolling = Analytics(after=[checked], **step("roll-out"))
    return Night(trained, checked, client.submit(rolling, roll_out, model_file, service))


def validate(trips_file: Path, model_file: Path, service: str) -> Score:
    """Raise unless the model does well on the last days, beside the schedule and the live model."""
    _, unseen = split_by_day(read_trips(trips_file))
    unseen = unseen[:: 1 + len(unseen) // MAX_CHECKED_TRIPS]
    trips = [each.trip for each in unseen]
    new = score(Predictor.from_file(model_file).batch(trips), unseen)
    with Client() as client:
        live = score(client.service(service, reply=Arrival).map(trips), unseen)
    if new.error >= new.schedule_error:
        fault = f"is off by {new.error:.1f} min, and the schedule by {new.schedule_error:.1f}"
    elif new.error > live.error * TOLERANCE:
        fault = f"is off by {new.error:.1f} min, and the live model by {live.error:.1f}"
    elif new.p90_coverage < min(MIN_COVERAGE, live.p90_coverage):
        fault = f"has a P90 that only {new.p90_coverage:.0%} of trips meet"
    else:
        return new
    raise ModelRejected(f"{model_file.name} {fault}. The live model stays.")


def roll_out(model_file: Path, service: str) -> None:
    """Replace the service's replicas with ones that hold this model."""
    with Client() as client:
        client.service(service, reply=Arrival).rollout(Predictor.from_file(model_file))
