from datetime import UTC, datetime, timedelta
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from logisched.model.site import Site
from logisched.policy.bookings import bookings
from logisched.policy.layout import Layout

NOW = datetime(2027, 3, 10, 12, tzinfo=UTC)
AHEAD = timedelta(days=25)

windows = st.fixed_dictionaries(
    {
        "classes": st.just(["dispatch"]),
        "nodes": st.integers(1, 2),
        "days": st.sampled_from(["daily", "weekdays", "sun", "month-end"]),
        "hours": st.tuples(st.integers(0, 23), st.integers(0, 23)).map(
            lambda hours: f"{hours[0]}:00-{hours[1]}:30"
        ),
    }
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(windows, min_size=1, max_size=4), st.integers(1, 200))
def test_bookings_never_clash_and_do_not_depend_on_when_they_are_made(rules, hours_later):
    named = {f"w{place}": rule for place, rule in enumerate(rules)}
    policy = {"time_zone": "America/Chicago", "cpu_nodes": "c[001-200]", "windows": named}
    layout = Layout(Site(classes={"dispatch": {"account": "dispatch"}}, policy=policy))
    first = bookings(layout, NOW, AHEAD)
    assert all(len(one.reservation.nodes) == named[one.rule]["nodes"] for one in first)
    for one, other in combinations(first, 2):
        assert not (
            one.when.overlaps(other.when) and one.reservation.nodes & other.reservation.nodes
        )

    later = NOW + timedelta(hours=hours_later)
    again = {one.reservation.name: one.reservation.nodes for one in bookings(layout, later, AHEAD)}
    for one in first:
        assert one.when.end <= later or again[one.reservation.name] == one.reservation.nodes
