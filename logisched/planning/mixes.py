"""The built-in job mixes. Sizes assume nodes of four GPUs."""

from logisched.planning.load import HOUR, TRAINING_CHECKPOINT, Stream

_WAVES = (5, 6, 7, 16, 17)  # vans leave in the morning, and pickups are planned in the afternoon
_SORTS = (3, 4, 5, 6, 17, 18)  # parcels pass the cameras ahead of each wave
_OFFICE_HOURS = range(9, 18)
_OPERATIONS, _RESEARCH = ("operations",), ("research",)


def _training(share: float, median: float, gpus: dict[int, float], spread: float = 1.0) -> Stream:
    return Stream(
        "training",
        share,
        median,
        gpus,
        spread=spread,
        peak_hours=_OFFICE_HOURS,
        batch=True,
        teams=_RESEARCH,
        checkpoint=TRAINING_CHECKPOINT,
    )


LOGISTICS = (
    Stream("eta", 2, HOUR / 2, {1: 1}, spread=0.5, peak_hours=_WAVES, teams=_OPERATIONS),
    Stream(
        "dispatch",
        20,
        50,
        cpus={4: 6, 8: 3, 16: 1},
        spread=0.2,
        peak_hours=_WAVES,
        teams=_OPERATIONS,
    ),
    Stream("vision", 28, 300, {1: 6, 2: 2, 4: 2}, spread=0.7, peak_hours=_SORTS, teams=_OPERATIONS),
    _training(
        28,
        2 * HOUR,
        {1: 20, 2: 10, 4: 25, 8: 18, 16: 12, 24: 2, 32: 7, 48: 1, 64: 3.5, 128: 1, 256: 0.3},
    ),
    Stream("analytics", 12, HOUR, cpus={8: 4, 16: 3, 32: 2, 64: 1}, batch=True, teams=_RESEARCH),
    Stream("fill", 10, HOUR, {1: 5, 4: 4, 8: 1}, batch=True, teams=_RESEARCH),
)

# Nine jobs in ten use one GPU, briefly; the rest hold three quarters of the GPU-hours.
PHILLY = (
    _training(92, 100, {1: 1}, spread=1.1),
    _training(8, 600, {2: 9, 4: 49, 8: 37, 16: 4.5, 32: 0.5}, spread=1.3),
)

# Half of the GPU-hours are in jobs of 16 nodes or more, not all of them multiples of 16.
LARGE = (
    _training(75, HOUR, {4: 30, 8: 20, 16: 14, 24: 2, 32: 8, 48: 1}),
    _training(7.65, HOUR, {64: 4, 72: 0.4, 80: 0.3, 96: 0.5, 128: 1.5, 256: 0.7, 512: 0.25}),
)

MIXES = {"logistics": LOGISTICS, "philly": PHILLY, "large": LARGE}
