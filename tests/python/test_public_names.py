"""Nothing in the record of public names may go or change. `make names` adds new ones to it."""

import public_names


def test_every_recorded_name_still_holds():
    recorded = public_names.recorded_facts()
    assert {fact.split()[0] for fact in recorded} == {"c", "python", "command"}
    assert sorted(recorded - public_names.current_facts()) == []


def test_the_record_tells_a_break_from_an_addition():
    def facts(function):
        return set(public_names.signature_facts("f", function))

    before = facts(lambda x, seed=0: None)
    assert before <= facts(lambda x, seed=0, stream=0, *, device=None: None)
    for changed in (
        lambda x: None,
        lambda y, seed=0: None,
        lambda x, seed=1: None,
        lambda x, stream=0, seed=0: None,
        lambda x, seed=0, *, device: None,
    ):
        assert not before <= facts(changed)
