import pytest

from logisched.model.reasons import explain_reason


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("Reservation", "reservation"),
        ("Reservation peak was deleted", "held"),
        ("Reservation peak is invalid", "held"),
        ("ReservationInvalid", "held"),
        ("Job's QOS not permitted to use this partition (a allows eta not fill)", "impossible"),
        ("uid 7 not in group permitted to use this partition (a). groups allowed: b", "impossible"),
        ("MaxCpuRunMinsPerUser", "limit"),
        ("QOSMaxGRESPerUser", "limit"),
        ("QOSMaxGRESPerJob", "impossible"),
        ("InventedNextYear", "other"),
    ],
)
def test_slurms_words_and_sentences_are_sorted_by_whether_waiting_helps(reason, kind):
    assert explain_reason(reason).kind == kind
