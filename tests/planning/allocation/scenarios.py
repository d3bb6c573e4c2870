"""Small scenarios, written out or drawn at random."""

from hypothesis import strategies as st

from logisched.planning.allocation import Scenario


def job(name="a", **fields):
    return {
        "name": name,
        "arrival": 0,
        "work": 4,
        "min_gpus": 1,
        "max_gpus": 2,
        "priority": 1,
    } | fields


def service(name="eta", **fields):
    return {
        "name": name,
        "demand": [1, 1, 2, 1],
        "min_gpus": 1,
        "swap_cap": 1,
        "penalty": 50,
    } | fields


def document(**fields):
    defaults = {"gpus": 4, "steps": 4, "step_minutes": 30, "decay": 1}
    return defaults | {"services": [service()], "jobs": [job()]} | fields


def scenario(**fields):
    return Scenario(**document(**fields))


@st.composite
def any_scenario(draw, most_gpus=12, most_steps=10, most_jobs=8):
    """Includes running jobs anywhere, jobs that never fit, and peaks that cannot be met."""
    gpus, steps = draw(st.integers(1, most_gpus)), draw(st.integers(1, most_steps))
    jobs, edge, free = [], 0, gpus
    for number in range(draw(st.integers(0, most_jobs))):
        work, priority = draw(st.integers(1, 3 * steps)), draw(st.integers(0, 10))
        size, first = draw(st.sampled_from([1, 2, 4])), edge + draw(st.integers(0, 2))
        if draw(st.integers(0, 3)) == 0 and first + size <= gpus:
            fields = {"max_gpus": size, "running": {"first_gpu": first, "gpus": size}}
            edge, free = first + size, free - size
        else:
            least = draw(st.integers(1, 4))
            fields = {"min_gpus": least, "max_gpus": least + draw(st.integers(0, 5))}
            fields["arrival"] = draw(st.integers(0, steps))
        jobs.append(job(f"job-{number}", work=work, priority=priority, **fields))
    services = []
    for number in range(draw(st.integers(0, 3))):
        peak = draw(st.integers(0, gpus))
        demand = draw(st.lists(st.integers(0, peak), min_size=steps, max_size=steps))
        least = draw(st.integers(0, min(free, max(demand))))
        free -= least
        limits = {"swap_cap": draw(st.integers(0, 3)), "penalty": draw(st.integers(50, 100))}
        services.append(service(f"service-{number}", demand=demand, min_gpus=least, **limits))
    decay = draw(st.sampled_from([0.8, 0.99, 1]))
    return scenario(gpus=gpus, steps=steps, decay=decay, services=services, jobs=jobs)
